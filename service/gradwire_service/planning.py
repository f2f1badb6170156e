"""Turns a call's dtypes, shapes and options into what the kernels need to know of it."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

import gradwire_kernels as kernels
from gradwire.declaration import Op
from gradwire.shapes import Shape
from gradwire.tensors import Dtype, promote_to_float

from .domains import bounds
from .validation import check_tensors

Specs = tuple[tuple[str, Dtype, Shape], ...]


class Plan(NamedTuple):
    call: kernels.Call
    promoted: Dtype  # What a default takes.
    output_shape: Shape
    output_bytes: int


def _holding_whole_numbers(dtype: Dtype) -> Dtype:
    return dtype if dtype == np.uint64 else np.dtype(np.int64 if dtype.kind in "iu" else np.float64)


@lru_cache(maxsize=4096)
def plan(op: Op[..., Any], specs: Specs, option_items: tuple[tuple[str, Any], ...]) -> Plan:
    """Cached, as loops repeat the same call; so leave out options that vary, such as the seed."""
    check_tensors(op, {name: (dtype, shape) for name, dtype, shape in specs})
    options, dtypes = dict(option_items), {name: dtype for name, dtype, _ in specs}
    batch, row, output_row = op.shapes({name: shape for name, _, shape in specs}, options)
    promoted = promote_to_float(dtypes[name] for name in dtypes if name not in op.whole_inputs)
    result = np.dtype(options.get("dtype") or op.dtype or promoted)
    read_as = kernels.OPS[op.name].read_as(promoted, result)
    call = kernels.Call(
        stream=f"{op.name} {result.name}",
        batch=batch,
        row=row,
        input_dtypes=tuple(
            _holding_whole_numbers(dtypes[name]) if tensor.whole else read_as
            for name, tensor in op.inputs.items()
        ),
        outputs=(kernels.Output(result, output_row),) * len(op.outputs),
        bounds=bounds(op),
    )
    # An empty axis does not excuse the others: NumPy could not even describe such an array.
    elements = math.prod(filter(None, batch + output_row))
    return Plan(call, promoted, batch + output_row, elements * result.itemsize * len(op.outputs))
