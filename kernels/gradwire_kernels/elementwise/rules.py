"""The twelve ops. In each lambda, p is the point and g a product of cotangents."""

import math
import operator
from collections.abc import Callable

from ..simd.floats import copysign, is_nan, sign_bit, sqrt
from ..simd.vector import Vector, where
from .point import Point, Rule
from .pow import pow_point
from .remainder import RemainderPoint

Comparison = Callable[[Vector, Vector], Vector]


def _extremum(beats: Comparison) -> Rule:
    """NaN wins, and then neither operand gets a gradient. A tie is shared."""

    def share(mine: Vector, theirs: Vector, g: Vector) -> Vector:
        return where(beats(mine, theirs), g, where(mine == theirs, g * 0.5, 0))

    return Rule(
        lambda p: where(beats(p.x, p.y) | is_nan(p.x), p.x, p.y),
        {"x": lambda p, g: share(p.x, p.y, g), "y": lambda p, g: share(p.y, p.x, g)},
        compares=True,
    )


def _extremum_of_numbers(matches: Comparison) -> Rule:
    """NaN loses. A tie goes to x."""

    def takes_x(p: Point) -> Vector:
        return matches(p.x, p.y) | is_nan(p.y)

    return Rule(
        lambda p: where(takes_x(p), p.x, p.y),
        {"x": lambda p, g: where(takes_x(p), g, 0), "y": lambda p, g: where(takes_x(p), 0, g)},
    )


RULES = {
    "add": Rule(lambda p: p.x + p.y, {"x": lambda p, g: g, "y": lambda p, g: g}, linear=True),
    "subtract": Rule(lambda p: p.x - p.y, {"x": lambda p, g: g, "y": lambda p, g: -g}, linear=True),
    "multiply": Rule(
        lambda p: p.x * p.y,
        {"x": lambda p, g: g * p.y, "y": lambda p, g: g * p.x, "xy": lambda p, g: g},
    ),
    "divide": Rule(
        lambda p: p.x / p.y,
        {
            # From float32 there are digits to spare for one reciprocal in place of two divisions.
            "x": lambda p, g: g * (1 / p.y) if p.single else g / p.y,
            "y": lambda p, g: (
                -g * p.x * (1 / p.y) * (1 / p.y) if p.single else -(g / p.y) * (p.x / p.y)
            ),
            "xy": lambda p, g: -g * ((1 / p.y) * (1 / p.y)),
            "yy": lambda p, g: g * ((1 / p.y) * (1 / p.y) * (1 / p.y) * p.x * 2),
            "xyy": lambda p, g: g * ((1 / p.y) * (1 / p.y) * (1 / p.y) * 2),
            "yyy": lambda p, g: g * ((1 / p.y) * (1 / p.y) * (1 / p.y) * (1 / p.y) * p.x * -6),
        },
        wide_from=1,
    ),
    "pow": Rule(
        lambda p: p.power(0),
        {
            "x": lambda p, g: p.unless_y_is_below(1, g * (p.y * p.power(1))),
            "y": lambda p, g: p.unless_flat_at_zero(g * (p.power(0) * p.log)),
            "xx": lambda p, g: p.unless_y_is_below(2, g * (p.y * (p.y - 1) * p.power(2))),
            "xy": lambda p, g: g * (p.power(1) * (p.y * p.log + 1)),
            "yy": lambda p, g: g * (p.power(0) * p.log * p.log),
            "xxx": lambda p, g: p.unless_y_is_below(
                3, g * (p.y * (p.y - 1) * (p.y - 2) * p.power(3))
            ),
            "xxy": lambda p, g: g * (p.power(2) * (p.y * (p.y - 1) * p.log + (p.y * 2 - 1))),
            "xyy": lambda p, g: g * (p.power(1) * p.log * (p.y * p.log + 2)),
            "yyy": lambda p, g: g * (p.power(0) * p.log * p.log * p.log),
        },
        pow_point,
        wide_from=0,
        careful_if_complex=True,
        registers=4,
        exact_cases={
            2: lambda x: (x * x).rounded(),
            0.5: lambda x: where(x == -math.inf, math.inf, sqrt(x) + 0),
            -1: lambda x: 1 / x,
        },
    ),
    "maximum": _extremum(operator.gt),
    "minimum": _extremum(operator.lt),
    "fmax": _extremum_of_numbers(operator.ge),
    "fmin": _extremum_of_numbers(operator.le),
    "heaviside": Rule(
        lambda p: where(p.x == 0, p.y, where(p.x > 0, 1, where(p.x < 0, 0, p.x))),
        {"y": lambda p, g: where(p.x == 0, g, 0)},
    ),
    "remainder": Rule(
        lambda p: p.division[1],
        {"x": lambda p, g: g, "y": lambda p, g: -g * p.division[0]},
        RemainderPoint,
    ),
    "copysign": Rule(
        lambda p: copysign(p.x, p.y),
        {"x": lambda p, g: where(p.x == 0, 0, where(sign_bit(p.x) ^ sign_bit(p.y), -g, g))},
    ),
}
