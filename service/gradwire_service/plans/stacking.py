"""Runs a batch that shares one large matrix as a single call on the others, stacked.

Item by item, the shared matrix would be read, and its gradient formed, once for each.
"""

import math
from typing import NamedTuple

from gradwire.core_shapes import Batches, Part
from gradwire.shapes import Shape
from gradwire.tensors import Array

_SHARED_ELEMENTS = 1024


class Stacking(NamedTuple):
    """The batch is merged into the core axis with this letter, in each tensor that has one."""

    letter: str
    batch: Shape

    def core(self, part: Part) -> Shape:
        items = math.prod(self.batch)
        pairs = zip(part.letters, part.core, strict=True)
        return tuple(
            length * items if letter == self.letter else length for letter, length in pairs
        )

    def stack(self, tensor: Array, part: Part) -> Array:
        if part.letters[-1] == self.letter:
            tensor = tensor.reshape(math.prod(self.batch), *part.core).swapaxes(0, 1)
        return tensor.reshape(self.core(part))

    def unstack(self, result: Array, part: Part) -> Array:
        if part.letters[-1] != self.letter:
            return result
        rows, columns = part.core
        return result.reshape(rows, math.prod(self.batch), columns).swapaxes(0, 1)


def stacking(batches: Batches) -> Stacking | None:
    items, parts = math.prod(batches.batch), batches.inputs.values()
    for letter in batches.independent if items > 1 else ():
        shared = [part for part in parts if letter not in part.letters]
        if all(
            math.prod(part.batch) == (items if letter in part.letters else 1) for part in parts
        ) and all(math.prod(part.core) >= _SHARED_ELEMENTS for part in shared):
            return Stacking(letter, batches.batch)
    return None
