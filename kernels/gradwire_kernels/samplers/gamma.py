"""Gamma draws, by Marsaglia and Tsang's rejection method (2000), and Beta draws from them."""

from typing import NamedTuple

from ..formula import Attempt, Piecewise
from ..gradients import beta as beta_gradients
from ..random import sources
from ..random.streams import Random
from ..simd.control import where_rare
from ..simd.emit import FLOAT64, Dtype
from ..simd.floats import sign_bit, sqrt
from ..simd.formats import FORMATS
from ..simd.vector import Vector, where
from ..special.elementary import exp, log1p_remainder, log_positive


class Gamma(NamedTuple):
    """The draw `body * exp(-unscaled(depth))`, in parts that neither underflow nor overflow."""

    accepted: Vector
    body: Vector
    depth: Vector


def _depth_scale(dtype: Dtype) -> float:
    return 2.0 ** (FORMATS[dtype].digits + 12)


def unscaled(depth: Vector) -> Vector:
    return (depth * _depth_scale(depth.dtype)).rounded()


def attempt_gamma(alpha: Vector, random: Random) -> Gamma:
    """Below 1, Gamma(alpha) is Gamma(alpha + 1) exp(-E / alpha), with E exponential."""
    z = random.draw(sources.NORMAL[alpha.dtype])
    test, boost = (random.draw(sources.CENTRED[alpha.dtype]) for _ in range(2))
    boosted = alpha < 1
    d = alpha + where(boosted, 2 / 3, alpha.full(-1 / 3))
    t = (z * ((1 / 3) / sqrt(d))).rounded()
    # The paper's z**2 / 2 + d (1 - v + log v), with v = (1 + t)**3, once its large terms cancel.
    log_ratio = (z * t) * (z * t) * (1 / 3) * log1p_remainder(t, order=4)
    accepted = (t > -1) & (sources.exponential(test) + log_ratio > 0)
    root = t + 1
    # For a large alpha, 1 + t would round away most of t.
    body = where(t > -0.25, d * (t * (t * (t + 3) + 3)) + d, d * root * root * root)
    scale = 1 / _depth_scale(alpha.dtype)
    depth = where_rare(boosted, lambda: sources.exponential(boost) * scale / alpha, z.full(0))
    return Gamma(accepted, body, depth)


def _value(gamma: Gamma) -> Vector:
    return where_rare(gamma.depth > 0, lambda: gamma.body * exp(-unscaled(gamma.depth)), gamma.body)


def standard_gamma(alpha: Vector, *, random: Random, result: Dtype) -> Attempt:
    gamma = attempt_gamma(alpha, random)
    return Attempt(gamma.accepted, FORMATS[result].positive(_value(gamma)))


def log_standard_gamma(alpha: Vector, *, random: Random, result: Dtype) -> Attempt:
    gamma = attempt_gamma(alpha, random)
    log = log_positive(gamma.body) - unscaled(gamma.depth)
    return Attempt(gamma.accepted, FORMATS[result].finite(log))


def gamma_and_point(alpha: Vector, *, random: Random, result: Dtype) -> Attempt:
    """A sample, and the point to differentiate at, which is the draw before any clamping."""
    gamma = attempt_gamma(alpha, random)
    x = _value(gamma)
    return Attempt(gamma.accepted, (FORMATS[result].positive(x), x))


def _attempt_beta(alpha: Vector, beta: Vector, random: Random) -> tuple[Vector, Vector, Vector]:
    """Whether it is accepted, whether the draw is nearer to 1, and its distance from that end."""
    first, second = attempt_gamma(alpha, random), attempt_gamma(beta, random)
    gap = first.depth - second.depth
    shrink = where_rare(gap != 0, lambda: exp(-unscaled(abs(gap))), gap.full(1))
    x = (first.body * where(gap > 0, shrink, 1)).rounded()
    y = (second.body * where(gap > 0, 1, shrink)).rounded()
    upper = x > y
    distance = 0.5 * where(upper, y, x) / (0.5 * x + 0.5 * y)
    return first.accepted & second.accepted, upper, distance


def _beta_sample(upper: Vector, distance: Vector, result: Dtype) -> Vector:
    return FORMATS[result].inside_unit_interval(where(upper, 1 - distance, distance))


def beta(alpha: Vector, beta: Vector, *, random: Random, result: Dtype) -> Attempt:
    accepted, upper, distance = _attempt_beta(alpha, beta, random)
    return Attempt(accepted, _beta_sample(upper, distance, result))


def beta_and_point(alpha: Vector, beta: Vector, *, random: Random, result: Dtype) -> Attempt:
    """As `gamma_and_point`. The point is x, or -(1 - x) with the sign bit set where x > 1/2."""
    accepted, upper, distance = _attempt_beta(alpha, beta, random)
    # Round as the sample does, so that the two agree, unless that would reach 1 itself.
    resolved = distance >= 1 - FORMATS[distance.dtype].below_one
    point = where(upper, where(resolved, (1 - distance) - 1, -distance), distance)
    return Attempt(accepted, (_beta_sample(upper, distance, result), point))


def _beta_point(alpha: Vector, beta: Vector, point: Vector) -> beta_gradients.Point:
    upper, distance = sign_bit(point), abs(point).astype(FLOAT64)
    x, y = where(upper, 1 - distance, distance), where(upper, distance, 1 - distance)
    return beta_gradients.Point(alpha.astype(FLOAT64), beta.astype(FLOAT64), x, y)


def dalpha_at_point(alpha: Vector, beta: Vector, point: Vector) -> Piecewise:
    return beta_gradients.alpha_derivative(_beta_point(alpha, beta, point), point.dtype)


def dbeta_at_point(alpha: Vector, beta: Vector, point: Vector) -> Piecewise:
    return beta_gradients.beta_derivative(_beta_point(alpha, beta, point), point.dtype)
