"""Checks a formula's inputs against their bounds, in the pass that reads them anyway."""

import inspect
import operator
from collections.abc import Callable, Sequence

from .formula import Bound
from .simd.emit import BOOL
from .simd.memory import Variable
from .simd.vector import Vector, any_lane, constant


class Guard:
    """Formulas still run on bad values, so they must end in bounded time on any input."""

    def __init__(self, formula: Callable[..., object], bounds: Sequence[Bound]) -> None:
        self._names = list(inspect.signature(formula).parameters)
        self._bounds = bounds
        self.failed = Variable(constant(False, BOOL))

    def check(self, values: list[Vector]) -> list[Vector]:
        inputs = dict(zip(self._names, values, strict=False))
        inside = constant(True, BOOL)
        for argument, relation, limit in self._bounds:
            if argument in inputs:
                other = inputs[limit] if isinstance(limit, str) else limit
                inside &= getattr(operator, relation)(inputs[argument], other)
        self.failed.set(self.failed.get() | any_lane(~inside))
        return values
