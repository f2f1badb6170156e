"""The generator, and the pieces of the samplers that can be checked exactly."""

import ml_dtypes
import mpmath as mp
import numpy as np
import pytest
from scipy import stats

from gradwire_kernels.random import sources
from gradwire_kernels.random.philox import LOW_WORD, philox
from gradwire_kernels.random.streams import Counter
from gradwire_kernels.samplers import counts
from gradwire_kernels.simd.emit import FLOAT32
from gradwire_kernels.special.elementary import exp
from tests.kernel_runs import evaluate
from tests.laws import SIGNIFICANCE, fit


def philox_word(c0, c1, c2, c3, k0, k1, which):
    words = philox((c0, c1, c2, c3), (k0, k1))
    return sum((word & LOW_WORD) * (which == n).astype(word.dtype) for n, word in enumerate(words))


# The known-answer vectors published with Random123.
@pytest.mark.parametrize(
    ("counter_and_key", "expected"),
    [
        ("0 0 0 0 0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        ("ffffffff " * 6, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        (
            "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0",
            "d16cfe09 94fdcceb 5001e420 24126ea1",
        ),
    ],
)
def test_philox_known_answers(counter_and_key, expected):
    inputs = [np.full(4, int(word, 16), np.uint64) for word in counter_and_key.split()]
    words = evaluate(philox_word, *inputs, np.arange(4, dtype=np.uint64))
    assert " ".join(f"{word:08x}" for word in words) == expected


def centred_from_zero_word(position):
    zero = position.full(0)
    return sources._centred(zero.astype(np.dtype("u4")), Counter(zero, position, zero, zero), 0)


def test_float32_variates_go_on_below_their_32_bits():
    tiny = evaluate(centred_from_zero_word, np.arange(200_000, dtype=np.uint64), dtype=FLOAT32)
    assert fit(tiny, stats.uniform(0, 2.0**-32)) > SIGNIFICANCE


def hat_distance(variance, p, u):
    return counts.hat(variance, p, u)[0]


def hat_height(variance, p, u):
    return counts.hat(variance, p, u)[1]


@pytest.mark.parametrize("p", [0, 0.01, 0.2, 0.45, 0.5])
def test_the_hat_covers_every_probability(p):
    means = np.r_[np.linspace(counts.REJECTION_FROM, 14, 41), np.geomspace(14, 1e8, 30)]
    mean, u = (grid.ravel() for grid in np.meshgrid(means, np.linspace(-0.4999, 0.4999, 3000)))
    n = np.ceil(mean / p) if p else None
    chance = mean / n if p else 0 * mean
    inputs = mean * (1 - chance), chance, u
    k = np.floor(mean + 0.5 + evaluate(hat_distance, *inputs))
    probability = stats.binom.pmf(k, n, chance) if p else stats.poisson.pmf(k, mean)
    assert 0.99 < (probability / evaluate(hat_height, *inputs)).max() < 1


def poisson_probability(k, mean):
    factor, exponent = counts.poisson_weight(k, k - mean, mean)
    return factor * exp(exponent)


def binomial_probability(k, n, mean):
    factor, exponent = counts.binomial_weight(k, k - mean, n, mean)
    return factor * exp(exponent)


def test_probabilities_keep_their_digits_at_any_mean():
    mean = np.repeat([10, 37.25, 1e4, 1e9, 4e15], 5)
    k, n = np.floor(mean + np.tile([-6, -1, 0, 2, 7], 5) * np.sqrt(mean)).clip(0), 4 * mean
    with mp.workdps(60):
        rows = np.c_[k, n, mean].tolist()
        poisson = [mp.exp(j * mp.log(m) - m - mp.loggamma(j + 1)) for j, _, m in rows]
        binomial = [
            mp.binomial(t, j) * mp.mpf(3) ** (mp.mpf(t) - j) / mp.mpf(4) ** t for j, t, _ in rows
        ]
    np.testing.assert_allclose(evaluate(poisson_probability, k, mean), np.float64(poisson), 1e-12)
    np.testing.assert_allclose(
        evaluate(binomial_probability, k, n, mean), np.float64(binomial), 1e-12
    )


def unchanged(x):
    return x


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_conversions(dtype):
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        ties = wide[:-1] / 2 + wide[1:] / 2
        hard = np.r_[
            wide, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), 65520, 3.4e38
        ].astype("f4")
        expected = hard.astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(evaluate(unchanged, every, dtype=np.float32), wide)
    np.testing.assert_array_equal(
        evaluate(unchanged, hard, dtype=dtype).astype(np.float32), expected
    )
