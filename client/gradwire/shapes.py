"""Shape rules. Each gives the shape of an op's results, and its docstring is shown to users."""

from collections.abc import Callable, Mapping
from itertools import zip_longest

from .errors import ShapeError

Shape = tuple[int, ...]
ShapeRule = Callable[[Mapping[str, Shape]], Shape]


def _listed(shapes: Mapping[str, Shape]) -> str:
    return ", ".join(f"{name} {shape}" for name, shape in shapes.items())


def broadcast(shapes: Mapping[str, Shape]) -> Shape:
    """The inputs broadcast, and each output has the broadcast shape."""
    # Not np.broadcast_shapes, which calls a result too large to allocate a mismatch.
    result = []
    for lengths in zip_longest(*map(reversed, shapes.values()), fillvalue=1):
        stretched = set(lengths) - {1}
        if len(stretched) > 1:
            raise ShapeError(f"the shapes do not broadcast: {_listed(shapes)}")
        result.append(stretched.pop() if stretched else 1)
    return tuple(reversed(result))


def simplex_rows(shapes: Mapping[str, Shape]) -> Shape:
    """The inputs broadcast to (..., k), with k >= 2; the output has that shape."""
    shape = broadcast(shapes)
    if not shape or shape[-1] < 2:
        raise ShapeError(f"the last axis must hold at least 2 components: {_listed(shapes)}")
    return shape
