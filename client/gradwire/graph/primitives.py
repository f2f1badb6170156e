"""What each node of a graph takes, and the dtypes and shapes that it gives.

A graph may come from anywhere, so its options are checked here as well.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..core_shapes import Batches
from ..declaration import Op
from ..dtypes import FLOAT64, Dtype, promote, promote_to_float
from ..errors import DtypeError, GradwireError, OptionError, ProgramError, ShapeError, quoted
from ..ops import OPS
from ..shapes import Alignment, Options, Shape, broadcast_shape, shaped_like

Spec = tuple[Dtype, Shape]
Rule = Callable[..., Spec]

DTYPES = ("float32", "float64", "int64", "bool")
BOOL, INT64 = np.dtype(bool), np.dtype(np.int64)
FLOAT_FUNCTIONS = (
    *("exp", "log", "log1p", "expm1", "sqrt", "sin", "cos", "tanh"),
    *("sigmoid", "softplus", "lgamma"),
)
COMPARISONS = ("less", "less_equal", "equal", "not_equal")
MOST_POLYGAMMA_ORDER = 20
# The call decides these for the whole program.
CALL_OPTIONS = ("seed", "errors", "want")


def _integer(name: str, value: Any, least: int, most: int = 2**62) -> int:
    if type(value) is not int or not least <= value <= most:
        raise OptionError(f"{name} = {quoted(value)} must be an integer from {least} to {most}")
    return value


def _integers(name: str, values: Any, least: int = 0, most: int = 2**62) -> Shape:
    if not isinstance(values, list | tuple):
        raise OptionError(f"{name} = {quoted(values)} must be a list of integers")
    return tuple(_integer(name, value, least, most) for value in values)


def _dtype(name: Any) -> Dtype:
    if name not in DTYPES:
        raise DtypeError(f"dtype = {quoted(name)} must be one of: {', '.join(DTYPES)}")
    return np.dtype(str(name))


def _broadcast(*args: Spec) -> Shape:
    return broadcast_shape({f"argument {n}": shape for n, (_, shape) in enumerate(args)})


def _constant(*, dtype: Any, shape: Any, values: Any) -> Spec:
    if not isinstance(values, list) or len(values) != math.prod(_integers("shape", shape)):
        raise ShapeError(f"values must be a flat list that fills the shape {shape}")
    return _dtype(dtype), tuple(shape)


def _float_function(x: Spec) -> Spec:
    return promote_to_float([x[0]]), x[1]


def _polygamma(x: Spec, *, order: Any) -> Spec:
    _integer("order", order, 0, MOST_POLYGAMMA_ORDER)
    return _float_function(x)


def _without(x: Spec, axes: Any) -> Shape:
    if len(set(_integers("axes", axes, 0, len(x[1]) - 1))) < len(axes):
        raise OptionError(f"axes = {axes} names an axis twice")
    return tuple(length for axis, length in enumerate(x[1]) if axis not in axes)


def _max(x: Spec, *, axes: Any) -> Spec:
    shape = _without(x, axes)
    if any(x[1][axis] == 0 for axis in axes):
        raise ShapeError(f"an empty axis has no maximum: {x[1]}")
    return x[0], shape


def _reshape(x: Spec, *, shape: Any) -> Spec:
    if math.prod(_integers("shape", shape)) != math.prod(x[1]):
        raise ShapeError(f"the shape {x[1]} cannot become {tuple(shape)}")
    return x[0], tuple(shape)


def _transpose(x: Spec, *, axes: Any) -> Spec:
    if _without(x, axes):
        raise OptionError(f"axes = {axes} must name every axis of {x[1]}")
    return x[0], tuple(x[1][axis] for axis in axes)


def _broadcast_to(x: Spec, *, shape: Any) -> Spec:
    if _broadcast(x, (x[0], _integers("shape", shape))) != tuple(shape):
        raise ShapeError(f"the shape {x[1]} does not broadcast to {tuple(shape)}")
    return x[0], tuple(shape)


def _slice(x: Spec, *, starts: Any, steps: Any, shape: Any) -> Spec:
    fields = _integers("starts", starts), _integers("steps", steps, -(2**62))
    fields += (_integers("shape", shape),)  # type: ignore[assignment]
    if any(len(each) != len(x[1]) for each in fields):
        raise OptionError(f"starts, steps and shape need an entry for each axis of {x[1]}")
    for length, start, step, count in zip(x[1], starts, steps, shape, strict=True):
        if count and not (step and start < length and 0 <= start + step * (count - 1) < length):
            raise ShapeError(f"the slice is outside the shape {x[1]}")
    return x[0], tuple(shape)


def _gather(x: Spec, indices: Spec, *, axis: Any) -> Spec:
    _integer("axis", axis, 0, len(x[1]) - 1)
    if indices[0] != INT64:
        raise DtypeError(f"the indices have dtype {indices[0]}; they must be integers")
    if not x[1][axis] and all(indices[1]):
        raise ShapeError(f"axis {axis} of {x[1]} is empty, so no index is valid")
    return x[0], x[1][:axis] + indices[1] + x[1][axis + 1 :]


def _concatenate(first: Spec, *rest: Spec, axis: Any) -> Spec:
    dtypes, shapes = zip(first, *rest, strict=True)
    _integer("axis", axis, 0, len(first[1]) - 1)
    if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
        raise ShapeError(f"the shapes may differ only along axis {axis}: {quoted(shapes)}")
    length = sum(shape[axis] for shape in shapes)
    return promote(dtypes), (*first[1][:axis], length, *first[1][axis + 1 :])


def _grad(y: Spec, x: Spec) -> Spec:
    if y[1] or y[0].kind != "f" or x[0].kind != "f":
        raise ShapeError(f"it needs a float scalar of a float, not {y[0]} {y[1]} of {x[0]}")
    return x


RULES: dict[str, Rule] = {
    **dict.fromkeys(FLOAT_FUNCTIONS, _float_function),
    **dict.fromkeys(
        (*COMPARISONS, "logical_and", "logical_or"), lambda x, y: (BOOL, _broadcast(x, y))
    ),
    **dict.fromkeys(("abs", "stop_gradient", "variable"), lambda x: x),
    "constant": _constant,
    "iota": lambda *, length: (INT64, (_integer("length", length, 0),)),
    "cast": lambda x, *, dtype: (_dtype(dtype), x[1]),
    "polygamma": _polygamma,
    "where": lambda mask, x, y: (promote([x[0], y[0]]), _broadcast(mask, x, y)),
    "sum": lambda x, *, axes: (INT64 if x[0] == BOOL else x[0], _without(x, axes)),
    "max": _max,
    "reshape": _reshape,
    "transpose": _transpose,
    "broadcast": _broadcast_to,
    "slice": _slice,
    "gather": _gather,
    "concatenate": _concatenate,
    "grad": _grad,
}


def with_defaults(op: Op[..., Any], options: Options) -> dict[str, Any]:
    return {name: option.default for name, option in op.options.items()} | dict(options)


def _infer_declared(op: Op[..., Any], args: Sequence[Spec], given: Options) -> list[Spec]:
    if len(args) != len(op.inputs):
        raise ProgramError(f"it takes the tensors {', '.join(op.inputs)}, but got {len(args)}")
    for name in given:
        if name in CALL_OPTIONS or (name == "offset" and "seed" in op.options):
            raise OptionError(f"{name} cannot be set inside a program")
    dtypes = {name: dtype for name, (dtype, _) in zip(op.inputs, args, strict=True)}
    shapes = {name: shape for name, (_, shape) in zip(op.inputs, args, strict=True)}
    options = with_defaults(op, given)
    layout = op.shapes(shapes, options)
    floating = promote_to_float(x for name, x in dtypes.items() if name not in op.whole_inputs)
    if isinstance(layout, Alignment):
        dtype = promote(dtypes.values())
        if dtype.kind != "f":
            dtype = (
                FLOAT64 if op.dtype else BOOL if (op.name, dtype) == ("multiply", BOOL) else INT64
            )
        like = {"out": layout.out, **shapes}
        return [(dtype, like[shaped_like(name)]) for name in op.outputs]
    if isinstance(layout, Batches):
        axis = layout.row_axis
        moved = [part.batch + part.core for part in layout.outputs]
        if axis != -2:
            moved = [(*x[: axis + len(x)], x[-2], *x[axis + len(x) : -2], x[-1]) for x in moved]
        return [(floating, shape) for shape in moved]
    dtype = _dtype(options.get("dtype") or op.dtype or floating.name)
    return [(dtype, layout.batch + layout.output_row)] * len(op.outputs)


def infer(name: str, args: Sequence[Spec], options: Mapping[str, Any]) -> list[Spec]:
    try:
        if name in OPS:
            return _infer_declared(OPS[name], args, options)
        try:
            return [RULES[name](*args, **options)]
        except TypeError as error:
            cause = str(error).partition("() ")[2]
            raise ProgramError(f"its arguments or options are wrong: {quoted(cause)}") from None
    except GradwireError as error:
        raise error.named(name) from None
