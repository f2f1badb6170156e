"""A matrix inside a kernel. Each entry is a vector, whose lanes belong to different matrices."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

from ..simd.control import for_range, when
from ..simd.lanes import any_lane
from ..simd.memory import Index, Pointer, Variable, as_index
from ..simd.teams import for_share_of_grid
from ..simd.vector import Vector, at_most, constant, where


@dataclass(frozen=True)
class Matrix:
    data: Pointer
    rows: Vector
    columns: Vector
    row_step: Vector
    column_step: Vector
    lanes: int

    def at(self, row: Index, column: Index) -> Pointer:
        return self.data + (self.row_step * row + self.column_step * column)

    def __getitem__(self, index: tuple[Index, Index]) -> Vector:
        return self.at(*index).load(self.lanes)

    def __setitem__(self, index: tuple[Index, Index], value: Vector) -> None:
        self.at(*index).store(value.splat(self.lanes))

    @property
    def T(self) -> Matrix:
        return Matrix(
            self.data, self.columns, self.rows, self.column_step, self.row_step, self.lanes
        )

    def corner(self, row: Index, column: Index) -> Matrix:
        """The part from this entry on."""
        return replace(
            self, data=self.at(row, column), rows=self.rows - row, columns=self.columns - column
        )

    def number(self, value: float | Vector) -> Vector:
        if isinstance(value, Vector):
            return value.astype(self.data.dtype).splat(self.lanes)
        return constant(value, self.data.dtype, self.lanes)

    def fill(self, entry: Callable[[Vector, Vector], Vector]) -> None:
        with for_share_of_grid(self.rows, self.columns) as (i, j):
            self[i, j] = entry(i, j)


def apply_step(
    routine: Callable[..., None],
    constants: Sequence[Hashable],
    matrices: Sequence[Matrix],
    guarded: bool,
    **extras: Vector,
) -> None:
    """A guarded step has one more matrix, and is skipped unless that is set in some lane."""
    with when(any_lane(matrices[-1][0, 0] != 0)) if guarded else nullcontext():
        routine(*constants, *matrices[: len(matrices) - guarded], **extras)


def block(first: Vector, stop: Vector, size: int) -> list[Vector]:
    """`size` indices. Past `stop` the last repeats, so read all of a block before writing it."""
    return [at_most(first + step, stop - 1) for step in range(size)]


@contextmanager
def blocks(start: Index, stop: Vector, size: int) -> Iterator[list[Vector]]:
    with for_range(start, stop, size) as first:
        yield block(first, stop, size)


@contextmanager
def backwards(count: Vector) -> Iterator[Vector]:
    with for_range(0, count) as done:
        yield count - 1 - done


def first_best(
    start: Index, stop: Vector, score: Callable[[Vector], Vector]
) -> tuple[Vector, Vector]:
    """Each lane's highest score, and the first index that has it, as a float."""
    first = score(as_index(start))
    best, place = Variable(first), Variable(as_index(start).astype(first.dtype).splat(first.lanes))
    with for_range(as_index(start) + 1, stop) as index:
        candidate = score(index)
        place.set(where(candidate > best.get(), index.astype(first.dtype), place.get()))
        best.set(where(candidate > best.get(), candidate, best.get()))
    return best.get(), place.get()


def swap_rows(row: Vector, choice: Vector, *matrices: Matrix) -> None:
    """In each lane, exchange this row with the one, at or after it, that the lane has chosen."""
    rows = matrices[0].rows
    with for_range(row + 1, rows) as other:
        chosen = choice == other.astype(choice.dtype)
        # With few rows left most are chosen by some lane, and a branch would only mispredict.
        with when(any_lane(chosen) | (rows - row <= choice.lanes)):
            for matrix in matrices:
                with for_range(0, matrix.columns) as j:
                    mine, theirs = matrix[row, j], matrix[other, j]
                    matrix[row, j], matrix[other, j] = (
                        where(chosen, theirs, mine),
                        where(chosen, mine, theirs),
                    )
