"""Loops whose turns are independent, so that an engine may deal them out to a team of threads."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from .control import for_range
from .emit import setting
from .memory import Index, as_index
from .vector import Vector

Routine = TypeVar("Routine", bound=Callable[..., None])


class Member(NamedTuple):
    rank: Vector
    team_size: Vector


_member: ContextVar[Member | None] = ContextVar("member", default=None)
_divisible: set[Callable[..., None]] = set()


def divisible(routine: Routine) -> Routine:
    """Marks a routine that does all its work in one of this module's loops."""
    _divisible.add(routine)
    return routine


def is_divisible(routine: Callable[..., None]) -> bool:
    return routine in _divisible


def as_member(rank: Vector, team_size: Index) -> AbstractContextManager[None]:
    """A grid's turns are divided in the rank's dtype, as a GPU is far quicker at int32."""
    return setting(_member, Member(rank, as_index(team_size)))


def in_team() -> bool:
    return _member.get() is not None


def for_share(stop: Index, step: int = 1) -> AbstractContextManager[Vector]:
    """This thread's turns of `for_range(0, stop, step)`."""
    member = _member.get()
    if member is None:
        return for_range(0, stop, step)
    return for_range(as_index(member.rank) * step, stop, member.team_size * step)


@contextmanager
def for_share_of_grid(
    rows: Vector, columns: Vector, height: int = 1, width: int = 1
) -> Iterator[tuple[Vector, Vector]]:
    """The same for two nested loops. Neighbours in a team get neighbours in a row."""
    if (member := _member.get()) is None:
        with for_range(0, rows, height) as row, for_range(0, columns, width) as column:
            yield row, column
        return
    across = (columns + (width - 1)) / width
    with for_share((rows + (height - 1)) / height * across) as turn:
        turn, across = (each.astype(member.rank.dtype) for each in (turn, across))
        yield as_index(turn / across) * height, as_index(turn % across) * width
