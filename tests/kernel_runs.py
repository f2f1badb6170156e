"""Runs a formula that no op exposes."""

import numpy as np

from gradwire_kernels import Call, CpuEngine, Op, Output
from gradwire_kernels.op import each_output


def evaluate(formula, *inputs, dtype=None):
    output = Output(np.dtype(dtype or inputs[0].dtype))
    call = Call("test", inputs[0].shape, (), tuple(each.dtype for each in inputs), (output,))
    return CpuEngine(1).run(Op(each_output(formula)), call, inputs, {})[0]


def units_in_the_last_place(result, exact):
    """`exact` holds mpmath numbers."""
    pairs = zip(result.tolist(), exact, strict=True)
    return max(abs(float((got - want) / want)) for got, want in pairs) / np.finfo(result.dtype).eps
