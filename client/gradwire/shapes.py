"""Shape rules. Each lays out a call, and its docstring is shown to users."""

from collections.abc import Callable, Mapping
from itertools import zip_longest
from typing import Any, NamedTuple

from .errors import OptionError, ShapeError

Shape = tuple[int, ...]
Shapes = Mapping[str, Shape]
Options = Mapping[str, Any]


class Layout(NamedTuple):
    """Inputs broadcast to batch + row, and outputs have the shape batch + output_row."""

    batch: Shape
    row: Shape = ()
    output_row: Shape = ()


# Gives a Layout, an Alignment or Batches, whichever the op's kind of kernel takes.
ShapeRule = Callable[[Shapes, Options], Any]


def listed(shapes: Shapes) -> str:
    return ", ".join(f"{name} {shape}" for name, shape in shapes.items())


def broadcast_shape(shapes: Shapes) -> Shape:
    # Not np.broadcast_shapes, which calls a result too large to allocate a mismatch.
    result = []
    for lengths in zip_longest(*map(reversed, shapes.values()), fillvalue=1):
        stretched = set(lengths) - {1}
        if len(stretched) > 1:
            raise ShapeError(f"the shapes do not broadcast: {listed(shapes)}")
        result.append(stretched.pop() if stretched else 1)
    return tuple(reversed(result))


def _rows(shapes: Shapes, shortest: int) -> tuple[Shape, Shape]:
    shape = broadcast_shape(shapes)
    if not shape or shape[-1] < shortest:
        raise ShapeError(
            f"the last axis must have a length of {shortest} or more: {listed(shapes)}"
        )
    return shape[:-1], shape[-1:]


def _sized(batch: Shape, shapes: Shapes, options: Options) -> Shape:
    size: Shape | None = options["size"]
    if size is None:
        return batch
    pairs = zip(reversed(batch), reversed(size), strict=False)
    if len(batch) > len(size) or any(given not in (1, wanted) for given, wanted in pairs):
        raise ShapeError(f"the parameters do not broadcast to size {size}: {listed(shapes)}")
    return size


def broadcast(shapes: Shapes, options: Options) -> Layout:
    """The inputs broadcast, and each output has the broadcast shape."""
    return Layout(broadcast_shape(shapes))


def simplex_rows(shapes: Shapes, options: Options) -> Layout:
    """The inputs broadcast to (..., k), with k >= 2; the output has that shape."""
    batch, row = _rows(shapes, shortest=2)
    return Layout(batch, row, row)


def draws(shapes: Shapes, options: Options) -> Layout:
    """The parameters broadcast with each other and to `size`; each output has that shape."""
    return Layout(_sized(broadcast_shape(shapes), shapes, options))


def simplex_draws(shapes: Shapes, options: Options) -> Layout:
    """alpha is (..., k), with k >= 2. The leading axes broadcast to `size`, and k follows."""
    batch, row = _rows(shapes, shortest=2)
    return Layout(_sized(batch, shapes, options), row, row)


def index_draws(shapes: Shapes, options: Options) -> Layout:
    """weights is (..., k). The leading axes broadcast to `size`, and num_samples follows."""
    batch, row = _rows(shapes, shortest=1)
    samples = options["num_samples"]
    if samples > row[0] and not options["replacement"]:
        raise OptionError(
            f"num_samples = {samples} is more than the {row[0]} weights, without replacement"
        )
    return Layout(_sized(batch, shapes, options), row, (samples,))


class Alignment(NamedTuple):
    """The shape that two operands broadcast to, and each one's shape with that many axes."""

    out: Shape
    x: Shape
    y: Shape


def shaped_like(name: str) -> str:
    """Which of x, y and out a tensor of a binary op has the shape of, such as x for d_ddx."""
    return "out" if name.endswith("out") else name[-1]


def binary(shapes: Shapes, options: Options) -> Alignment:
    """x and y broadcast. Every other tensor has the shape of the one its name ends in."""
    operands, axis = {name: shapes[name] for name in ("x", "y")}, options["axis"]
    rank, least = (pick(map(len, operands.values())) for pick in (max, min))
    if axis is not None and axis + least > rank:
        raise ShapeError(f"axis = {axis} leaves no room for {least} axes: {listed(operands)}")
    trailing = () if axis is None else (1,) * (rank - least - axis)
    x, y = (shape + trailing if len(shape) < rank else shape for shape in operands.values())
    expected = {"out": broadcast_shape({"x": x, "y": y}), **operands}
    for name, shape in shapes.items():
        if shape != (like := expected[shaped_like(name)]):
            raise ShapeError(f"{name} must have the shape {like}, not {shape}: {listed(operands)}")
    return Alignment(expected["out"], (1,) * (rank - len(x)) + x, (1,) * (rank - len(y)) + y)
