"""Where an op is evaluated, and what a rule is."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial, reduce

from ..simd.control import where_rare
from ..simd.emit import BOOL
from ..simd.vector import Vector, constant
from ..special.complex import Complex
from ..special.scaled import Scaled
from .numbers import Number, parts, partwise

_MODERATE = 2.0**80  # A term has a dozen factors at most, and that many of these stay in range.


def is_moderate(number: Number) -> Vector:
    moderate = constant(True, BOOL)
    for part in parts(number):
        moderate &= (abs(part) < _MODERATE) & ((abs(part) > 1 / _MODERATE) | (part == 0))
    return moderate


class Point:
    """The operands. A subclass adds what an op's derivatives share.

    `single` says that they were widened from float32, and `careful` that numbers are Scaled.
    """

    def __init__(self, x: Number, y: Number, single: bool, careful: bool) -> None:
        self.plain_x, self.plain_y, self.single, self.careful = x, y, single, careful
        self.x, self.y = self.lifted(x), self.lifted(y)

    def lifted(self, number: Number) -> Number:
        return partwise(Scaled.of, number) if self.careful else number

    def is_ordinary(self) -> Vector:
        """Whether plain float64 will do, given moderate cotangents."""
        # Complex terms that overflowed would cancel to NaN.
        if self.single and not isinstance(self.plain_x, Complex):
            return constant(True, BOOL)
        return is_moderate(self.plain_x) & is_moderate(self.plain_y)


@dataclass(frozen=True)
class Rule:
    """An op, and its partial derivatives that are not zero.

    A partial is a function of the point and a cotangent, and gives their product. It can thus
    select or divide where multiplying would be wrong.
    """

    value: Callable[..., Number]
    partials: Mapping[str, Callable[..., Number]]
    point: Callable[[Number, Number, bool, bool], Point] = Point
    # From this order on, products may overflow on the way: compute in float64, or else Scaled.
    wide_from: int | None = None
    # Its complex form has no plain evaluation.
    careful_if_complex: bool = False
    # It only compares its operands, so integers need not be rounded to floats first.
    compares: bool = False
    # Its derivatives are constants, so a backward pass need not read the operands.
    linear: bool = False
    # To run side by side. A long chain of dependent steps needs more to hide its latency.
    registers: int = 2
    # By y, functions of a float x that give the op's own value sooner, and correctly rounded.
    exact_cases: Mapping[float, Callable[[Vector], Vector]] = field(default_factory=dict)


def is_exact_case(rule: Rule, y: Vector) -> Vector:
    return reduce(operator.or_, [y == case for case in rule.exact_cases])


def with_exact_cases(rule: Rule, x: Vector, y: Vector, value: Vector) -> Vector:
    """So that a result is the same whether or not an engine has taken the shortcut."""
    for case, function in rule.exact_cases.items():
        value = where_rare(y == case, partial(function, x), value)
    return value
