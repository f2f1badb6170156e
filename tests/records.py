"""One record per op. The generic tests run every record through every client."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
from scipy import stats

from gradwire.ops import OPS
from tests import matrices, oracle, points

# Well inside the promised 1e-5 and 1e-11, so that a loss of digits shows before it matters.
TOLERANCE = {"float16": 1e-3, "float32": 4e-7, "float64": 3e-12}


@dataclass(frozen=True)
class Record:
    draw: Callable  # (rng, count) -> the tensors, each with a first axis of that length

    options: ClassVar[dict] = {}

    def inputs(self, seed, count, dtype="float64"):
        drawn = self.draw(np.random.default_rng(seed), count)
        return {name: t.astype(dtype) if t.dtype.kind == "f" else t for name, t in drawn.items()}


@dataclass(frozen=True)
class Exact(Record):
    exact: Callable  # one item of each tensor -> that item's outputs

    def expected(self, inputs):
        """Laid out as `stacked` lays out a result."""
        items = zip(*(tensor.tolist() for tensor in inputs.values()), strict=True)
        return np.array([self.exact(*item) for item in items])


@dataclass(frozen=True)
class Sampler(Record):
    law: Callable  # parameters -> the SciPy distribution of a draw, or of its first component
    cases: list  # Parameters on both sides of each of the algorithm's switch points

    options: ClassVar[dict] = {"seed": 11}


def _log_of(law):
    """The law of a share's logarithm, between underflow and where the share rounds to 1."""
    return SimpleNamespace(
        ppf=lambda level: np.log(law.ppf(level).clip(1e-300, 0.999)),
        cdf=lambda log: law.cdf(np.exp(log)),
        support=lambda: (-np.inf, 0),
    )


def _first_share(alpha):
    return stats.beta(alpha[0], sum(alpha[1:]))


def _index_law(weights):
    return stats.rv_discrete(values=(range(len(weights)), np.divide(weights, sum(weights))))


_ALPHAS = [(0.01,), (0.3,), (0.999,), (1,), (1.001,), (2.5,), (28,), (3000,)]
_PAIRS = [(0.01, 0.02), (0.5, 0.5), (0.999, 1), (1, 0.3), (2, 5), (0.2, 300), (2000, 900)]
_ROWS = [([0.01, 0.02],), ([0.5, 1, 2],), ([0.999, 30],), ([300] * 11,)]
_SHAPE, _CHANCE, _PLACE = (0.05, 200), (1e-3, 0.999), (0.01, 3)

EXACT = {
    "standard_gamma_grad": Exact(points.gamma, oracle.standard_gamma_grad),
    "log_standard_gamma_grad": Exact(points.log_gamma, oracle.log_standard_gamma_grad),
    "dirichlet_grad": Exact(points.dirichlet, oracle.dirichlet_grad),
    "beta_grad": Exact(points.beta, oracle.beta_grad),
    "dirichlet_backward": Exact(points.dirichlet_rows, oracle.dirichlet_backward),
}
_GAMMA = Sampler(points.ranges(alpha=_SHAPE), stats.gamma, _ALPHAS)
_BETA = Sampler(points.ranges(alpha=_SHAPE, beta=_SHAPE), stats.beta, _PAIRS)
SAMPLERS = {
    "uniform": Sampler(
        points.ranges(low=_PLACE, high=(4, 9)),
        lambda low, high: stats.uniform(low, high - low),
        [(0, 1), (-3, 5), (1024, 1536)],
    ),
    "normal": Sampler(points.ranges(mean=_PLACE, std=_PLACE), stats.norm, [(0, 1), (-7, 0.25)]),
    "log_normal": Sampler(
        points.ranges(mean=_PLACE, std=_PLACE),
        lambda mean, std: stats.lognorm(std, scale=np.exp(mean)),
        [(0, 1), (-1, 2)],
    ),
    "cauchy": Sampler(
        points.ranges(median=_PLACE, sigma=_PLACE), stats.cauchy, [(0, 1), (3, 0.125)]
    ),
    "exponential": Sampler(
        points.ranges(rate=_SHAPE), lambda rate: stats.expon(0, 1 / rate), [(1,), (0.01,)]
    ),
    "standard_gamma": _GAMMA,
    "standard_gamma_rsample": _GAMMA,
    "log_standard_gamma": Sampler(_GAMMA.draw, stats.loggamma, [(0.002,), *_ALPHAS]),
    "beta": _BETA,
    "beta_rsample": _BETA,
    "dirichlet": Sampler(points.ranges(5, alpha=_SHAPE), _first_share, _ROWS),
    "log_dirichlet": Sampler(
        points.ranges(5, alpha=_SHAPE), lambda a: _log_of(_first_share(a)), _ROWS
    ),
    "bernoulli": Sampler(points.ranges(p=_CHANCE), stats.bernoulli, [(2e-4,), (0.3,), (0.999,)]),
    "geometric": Sampler(
        points.ranges(p=_CHANCE), stats.geom, [(0.999,), (0.3,), (5e-13,), (4e-13,), (1e-17,)]
    ),
    "integers": Sampler(
        points.ranges(low=(1, 9, int), high=(10, 2.0**62, int)),
        stats.randint,
        [(0, 2), (-5, 7), (10, 1000003), (-(2**61), 2**62)],
    ),
    "poisson": Sampler(
        points.ranges(rate=_SHAPE),
        stats.poisson,
        [(0.001,), (1.5,), (9.999,), (10,), (10.7,), (300,), (1e6,)],
    ),
    "binomial": Sampler(
        points.ranges(count=(1, 1000, int), prob=_CHANCE),
        stats.binom,
        [
            (1, 0.3),
            (19, 0.5),
            (20, 0.5),
            (21, 0.51),
            (100, 0.099),
            (100, 0.1),
            (100, 0.97),
            (500, 0.8),
            (10**12, 3e-12),
            (10**12, 2e-11),
            (10**7, 0.4),
        ],
    ),
    "multinomial": Sampler(
        points.ranges(5, weights=_SHAPE),
        _index_law,
        [([1, 2],), ([0, 2, 0, 5, 1e-3, 0],), (list(range(37)),)],
    ),
}
BINARY = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "pow": np.power,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "fmax": np.fmax,
    "fmin": np.fmin,
    "heaviside": np.heaviside,
    "remainder": np.remainder,
    "copysign": np.copysign,
}
ORDERS = ["", "_backward", "_double_backward", "_triple_backward"]
ELEMENTWISE = {
    name + order: Record(points.ranges(**dict.fromkeys(OPS[name + order].inputs, _PLACE)))
    for name in BINARY
    for order in ORDERS
}
LINALG = {
    name: Record(partial(matrices.batch_of_inputs, name))
    for name in OPS
    if "errors" in OPS[name].options
}
RECORDS = EXACT | SAMPLERS | ELEMENTWISE | LINALG


def first_output(result):
    return result[0] if isinstance(result, tuple) else result


def stacked(result):
    """An op's result as one array. Several outputs are laid side by side, item by item."""
    if not isinstance(result, tuple):
        return result
    return np.hstack([each.reshape(len(each), math.prod(each.shape[1:])) for each in result])


def relative_error(result, expected):
    """A result too small for its dtype's normal numbers is measured against the smallest."""
    floor = float(np.finfo(result.dtype).smallest_normal)
    return abs(result - expected) / np.maximum(abs(expected), floor)
