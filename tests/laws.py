"""Goodness of fit of draws to a SciPy distribution, out into the tails and through rounding."""

import ml_dtypes
import numpy as np
from scipy import stats

SIGNIFICANCE = 1e-5
_LEAST_EXPECTED = 20


def _levels(count):
    tail = np.geomspace(_LEAST_EXPECTED / count, 0.01, 6)
    return np.r_[tail, np.linspace(0.03, 0.97, 30), 1 - tail]


def _cuts(draws, law, rounds_down):
    """Values that the dtype holds, and the points below which draws round to at most those."""
    quantiles = law.ppf(_levels(len(draws)))
    if draws.dtype.kind in "biu":
        edges = np.unique(np.floor(quantiles))
        return edges, edges
    info = ml_dtypes.finfo(draws.dtype)
    edges = np.unique(
        quantiles.clip(-float(info.max), float(info.max)).astype(draws.dtype).astype(float)
    )
    following = np.nextafter(edges.astype(draws.dtype), np.array(np.inf, draws.dtype)).astype(float)
    # Leave out the ends, where samplers clamp.
    keep = (abs(edges) >= float(info.smallest_normal)) & (
        following < min(law.support()[1], float(info.max))
    )
    return edges[keep], (following if rounds_down else edges / 2 + following / 2)[keep]


def fit(draws, law, rounds_down=False):
    """The p-value of a chi-squared test."""
    with np.errstate(all="ignore"):
        edges, cuts = _cuts(draws, law, rounds_down)
        expected = law.cdf(cuts) * len(draws)
    observed = np.searchsorted(np.sort(draws.astype(float)), edges, side="right")
    kept = [(0, 0)]
    for below, seen in zip(expected, observed, strict=True):
        if min(below - kept[-1][0], len(draws) - below) >= _LEAST_EXPECTED:
            kept.append((below, seen))
    assert len(kept) > 1, "too few bins to test anything"
    expected, observed = np.diff([*kept, (len(draws), len(draws))], axis=0).T
    return stats.chisquare(observed, expected).pvalue


def assert_frequency(events, probability):
    assert stats.binomtest(int(np.sum(events)), np.size(events), probability).pvalue > SIGNIFICANCE


def assert_mean(values, expected):
    values = values.astype(float)
    assert abs(values.mean() - expected) < 4.5 * values.std() / values.size**0.5


def assert_uncorrelated(first, second):
    assert stats.spearmanr(first.astype(float), second.astype(float)).pvalue > SIGNIFICANCE
