"""What an op's formulas give to an engine, and what an engine offers to an op.

Formulas and ops know nothing of threads, shapes or devices; engines know no mathematics.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from .simd.emit import Dtype
from .simd.vector import Vector

Array = NDArray[Any]
Results = Vector | tuple[Vector, ...]
Case = tuple[Vector, Callable[[], Results]]
Tiers = Mapping[float, int]  # The number of terms for loads up to each limit; the last is inf.


class Piecewise:
    """A result by regime. An element pays only for its own: the first case whose mask holds.

    The last case takes whatever is left, so its mask is for the reader.
    """

    def __init__(self, *cases: Case) -> None:
        self.masks = [mask for mask, _ in cases]
        self.branches = [branch for _, branch in cases]

    def then(self, finish: Callable[..., Results]) -> Piecewise:
        """The same regimes, each with `finish` applied to its results."""

        def finished(branch: Callable[[], Results]) -> Callable[[], Results]:
            return lambda: finish(*as_tuple(branch()))

        return Piecewise(*zip(self.masks, map(finished, self.branches), strict=True))


def tiered(
    mask: Vector, load: Vector, tiers: Tiers, method: Callable[[int], Results]
) -> list[Case]:
    """One case per tier, so that easy elements do not pay for the terms that hard ones need."""
    return [
        (mask if limit == inf else mask & (load <= limit), partial(method, terms))
        for limit, terms in tiers.items()
    ]


def as_tuple(results: Results) -> tuple[Vector, ...]:
    return results if isinstance(results, tuple) else (results,)


# A module-level function from one vector per input to one per output.
Formula = Callable[..., Results | Piecewise]


class Row(Protocol):
    """One row of a tensor's last axis, for formulas that reduce along it."""

    @property
    def size(self) -> Vector: ...
    def __getitem__(self, index: Vector) -> Vector: ...
    def __setitem__(self, index: Vector, value: Vector) -> None: ...


# A module-level function of one Row per input and then one per output, which it fills.
RowFormula = Callable[..., None]


class Bound(NamedTuple):
    """A condition on every element of one input, such as `total > alpha`."""

    argument: str
    relation: str  # A comparison in the operator module: "gt", "le", ...
    limit: float | str  # A number, or the name of another input.


class OutOfDomainError(ValueError):
    """Some element breaks a Bound. The kernel stops there, without saying which."""


class Block(Protocol):
    """A piece of one call, in which every tensor is flat and holds whole rows.

    An input has one element for each of the block's, or a single one for all. A formula's
    inputs are checked against the call's bounds on the arguments that share their names.
    """

    def temporary(self, dtype: Dtype) -> Array: ...
    def map(self, formula: Formula, inputs: Sequence[Array], outputs: Sequence[Array]) -> None: ...
    def map_rows(
        self, formula: RowFormula, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> None: ...


@dataclass(frozen=True)
class Op:
    """`compute(block, *inputs, *outputs)` fills one block of the outputs."""

    compute: Callable[..., None]
    whole_rows: bool = False


def elementwise(*formulas: Formula) -> Op:
    """An op with one formula for each output, each a function of all the inputs."""

    def compute(block: Block, *arrays: Array) -> None:
        inputs, outputs = arrays[: -len(formulas)], arrays[-len(formulas) :]
        for formula, output in zip(formulas, outputs, strict=True):
            block.map(formula, inputs, (output,))

    return Op(compute)
