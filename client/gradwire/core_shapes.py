"""Shape rules for ops on batches of matrices, from signatures such as "a: m k, b: k n -> m n"."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from .errors import OptionError, ShapeError
from .shapes import Options, Shape, ShapeRule, Shapes, broadcast_shape, listed

Sizes = dict[str, int]

_LONGEST_SIDE = 2**31 - 1  # LAPACK counts in 32 bits.


class Part(NamedTuple):
    """One tensor's shape, with the row axis moved to -2, and the letters of its core."""

    batch: Shape
    core: Shape
    letters: list[str]

    def with_rank(self, rank: int) -> "Part":
        """With that many batch axes."""
        return self._replace(batch=(1,) * (rank - len(self.batch)) + self.batch)


class Batches(NamedTuple):
    batch: Shape
    inputs: dict[str, Part]
    outputs: list[Part]
    row_axis: int
    independent: str


def _row_axis(shapes: Shapes, options: Options) -> int:
    """Counted from the end."""
    axis: int = options.get("axis", -2)
    ranks = {len(shape) for shape in shapes.values()}
    if axis >= 0 and len(ranks) > 1:
        raise OptionError(f"axis = {axis} is ambiguous, as the ranks differ: {listed(shapes)}")
    from_end = axis - min(ranks) if axis >= 0 else axis
    if axis != -2 and not -min(ranks) <= from_end < -1:
        raise OptionError(f"axis = {axis} must be an axis before the last: {listed(shapes)}")
    return from_end


def _rows_last_but_one(shape: Shape, axis: int) -> Shape:
    return shape if axis == -2 else (*shape[:axis], *shape[axis + 1 : -1], shape[axis], shape[-1])


def _bind(dimensions: Mapping[str, list[str]], shapes: Shapes) -> Sizes:
    sizes: Sizes = {}
    for name, letters in dimensions.items():
        core = shapes[name][len(shapes[name]) - len(letters) :]
        known = ", ".join(str(sizes.get(letter, letter)) for letter in letters)
        pairs = zip(letters, core, strict=False)
        if len(shapes[name]) < len(letters) or any(
            sizes.setdefault(*pair) != pair[1] for pair in pairs
        ):
            raise ShapeError(f"{name} must have the shape (..., {known}): {listed(shapes)}")
    return sizes


def cores(
    signature: str,
    flips: Mapping[str, str] | None = None,
    derive: Callable[[Sizes, Options], None] | None = None,
    independent: str = "",
) -> ShapeRule:
    """An output is "m n", with the whole batch, or "like a", with a's batch and core.

    `flips` maps a flag to the inputs, or the "result", whose two axes it swaps. `derive` adds
    sizes, or checks them. The op treats the axes named `independent` as it does a batch.
    """
    given, returned = (side.split(",") for side in signature.split("->"))
    declared = {
        name.strip(): letters.split() for name, letters in (each.split(":") for each in given)
    }

    def rule(shapes: Shapes, options: Options) -> Batches:
        axis = _row_axis(shapes, options)
        moved = {name: _rows_last_but_one(shapes[name], axis) for name in declared}
        flipped = [
            name for flag, names in (flips or {}).items() if options[flag] for name in names.split()
        ]
        dimensions = {
            name: each[::-1] if name in flipped else each for name, each in declared.items()
        }
        sizes = _bind(dimensions, moved)
        if derive:
            derive(sizes, options)
        if max(sizes.values()) > _LONGEST_SIDE:
            raise ShapeError(f"a side may be {_LONGEST_SIDE} at most: {listed(shapes)}")
        ranks = {name: len(moved[name]) - len(letters) for name, letters in dimensions.items()}
        inputs = {
            name: Part(moved[name][:rank], moved[name][rank:], dimensions[name])
            for name, rank in ranks.items()
        }
        batch = broadcast_shape(
            {f"the batch of {name}": part.batch for name, part in inputs.items()}
        )

        def output(words: list[str]) -> Part:
            if words[:1] == ["like"]:
                return inputs[words[1]]
            letters = words[::-1] if "result" in flipped else words
            return Part(batch, tuple(sizes[letter] for letter in letters), letters)

        return Batches(
            batch, inputs, [output(each.split()) for each in returned], axis, independent
        )

    rule.__doc__ = f"Leading axes are a batch, and broadcast. The last axes are `{signature}`."
    return rule


def wide(sizes: Sizes, options: Options) -> None:
    if sizes["m"] > sizes["n"]:
        raise ShapeError(f"there are {sizes['m']} rows, more than the {sizes['n']} columns")


def _side_at_offset(sizes: Sizes, options: Options) -> int:
    side: int = sizes["n"] - abs(options["offset"])
    if side < 0:
        raise OptionError(f"offset = {options['offset']} is outside a matrix of side {sizes['n']}")
    return side


def diagonal(sizes: Sizes, options: Options) -> None:
    if "n" in sizes:
        sizes["k"] = _side_at_offset(sizes, options)
    else:
        sizes["n"] = sizes["k"] + abs(options["offset"])


def triangle(sizes: Sizes, options: Options) -> None:
    side = _side_at_offset(sizes, options) if "n" in sizes else math.isqrt(2 * sizes["k"])
    if sizes.setdefault("k", side * (side + 1) // 2) != side * (side + 1) // 2:
        raise ShapeError(f"{sizes['k']} numbers do not fill a triangle")
    sizes["n"] = side + abs(options["offset"])
