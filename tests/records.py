"""One record per op. The generic tests run every record through every client."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tests import oracle, points

# Well inside the promised 1e-5 and 1e-11, so that a loss of digits shows before it matters.
TOLERANCE = {"float16": 1e-3, "float32": 4e-7, "float64": 3e-12}


@dataclass(frozen=True)
class Record:
    draw: Callable  # (rng, count) -> the tensors, each with a first axis of that length
    exact: Callable  # one item of each tensor -> that item's outputs

    def inputs(self, seed, count, dtype="float64"):
        drawn = self.draw(np.random.default_rng(seed), count)
        return {name: tensor.astype(dtype) for name, tensor in drawn.items()}

    def expected(self, inputs):
        """Laid out as `stacked` lays out a result."""
        items = zip(*(tensor.tolist() for tensor in inputs.values()), strict=True)
        return np.array([self.exact(*item) for item in items])


RECORDS = {
    "standard_gamma_grad": Record(points.gamma, oracle.standard_gamma_grad),
    "log_standard_gamma_grad": Record(points.log_gamma, oracle.log_standard_gamma_grad),
    "dirichlet_grad": Record(points.dirichlet, oracle.dirichlet_grad),
    "beta_grad": Record(points.beta, oracle.beta_grad),
    "dirichlet_backward": Record(points.dirichlet_rows, oracle.dirichlet_backward),
}


def stacked(result):
    """An op's result as one array, with several outputs along the last axis."""
    return np.stack(result, axis=-1) if isinstance(result, tuple) else result


def relative_error(result, expected):
    """A result too small for its dtype's normal numbers is measured against the smallest."""
    floor = float(np.finfo(result.dtype).smallest_normal)
    return abs(result - expected) / np.maximum(abs(expected), floor)
