"""Rearranges the lanes of several vectors, which count as one sequence, in a fixed pattern."""

from collections.abc import Sequence

from .lanes import shuffled
from .memory import Pointer
from .vector import Vector


def load_vectors(data: Pointer, count: int, lanes: int) -> list[Vector]:
    return [(data + position * lanes).load(lanes) for position in range(count)]


def store_vectors(data: Pointer, vectors: Sequence[Vector]) -> None:
    for position, vector in enumerate(vectors):
        data[position * vector.lanes] = vector


def _picked_vector(vectors: Sequence[Vector], places: Sequence[int]) -> Vector:
    """One shuffle for each source after the first."""
    lanes = vectors[0].lanes
    first, *others = dict.fromkeys(place // lanes for place in places)
    result, order = vectors[first], [place % lanes for place in places]
    for source in others or [first]:
        pairs = zip(places, order, strict=True)
        merged = [lanes + place % lanes if place // lanes == source else at for place, at in pairs]
        result, order = shuffled(result, vectors[source], merged), list(range(lanes))
    return result


def picked(vectors: Sequence[Vector], places: Sequence[int]) -> list[Vector]:
    """The elements at these places, which fill a whole number of vectors."""
    if (lanes := vectors[0].lanes) == 1:
        return [vectors[place] for place in places]
    return [_picked_vector(vectors, places[at : at + lanes]) for at in range(0, len(places), lanes)]


def _least_factor(count: int) -> int:
    return next(factor for factor in range(2, count + 1) if count % factor == 0)


def columns_of(rows: Sequence[Vector]) -> list[Vector]:
    """From a row for each lane, laid end to end, a vector for each column."""
    if len(rows) <= 1:
        return list(rows)
    factor, columns = _least_factor(len(rows)), list(rows)
    for first in range(factor):
        places = range(first, len(rows) * rows[0].lanes, factor)
        columns[first::factor] = columns_of(picked(rows, places))
    return columns


def rows_of(columns: Sequence[Vector]) -> list[Vector]:
    """The inverse of `columns_of`."""
    if len(columns) <= 1:
        return list(columns)
    factor, size = _least_factor(len(columns)), len(columns) * columns[0].lanes
    parts = [vector for first in range(factor) for vector in rows_of(columns[first::factor])]
    return picked(parts, [at % factor * (size // factor) + at // factor for at in range(size)])
