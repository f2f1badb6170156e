"""Runs a formula that no op exposes."""

import numpy as np

from gradwire_kernels import CpuEngine
from gradwire_kernels.formula import elementwise


def evaluate(formula, *inputs):
    first = inputs[0]
    return CpuEngine(1).run(elementwise(formula), inputs, first.shape, first.dtype, 1, ())[0]


def units_in_the_last_place(result, exact):
    """`exact` holds mpmath numbers."""
    errors = [
        abs(float((got - want) / want)) for got, want in zip(result.tolist(), exact, strict=True)
    ]
    return max(errors) / np.finfo(result.dtype).eps
