"""The symmetric eigenproblem: reduction to tridiagonal form, then shifted QL iteration."""

import math

import numpy as np

from ..simd.control import for_range, loop_while
from ..simd.emit import INT64
from ..simd.floats import copysign, sqrt
from ..simd.lanes import any_lane
from ..simd.memory import Variable
from ..simd.teams import divisible, for_share
from ..simd.vector import Vector, at_least, constant, where
from .matrix import Matrix, backwards, first_best, swap_rows
from .reflections import (
    apply_reflections,
    find_reflection,
    identity,
    normalising_scale,
    reflect_rows,
)

_MOST_ITERATIONS = 40  # For one eigenvalue; two or three are usual.


def _tridiagonalise(a: Matrix, u: Matrix, d: Matrix, e: Matrix) -> None:
    """a = u^T T u, where T has the diagonal d and, beside it, e."""
    taus = d
    with for_range(0, a.rows - 1) as i:
        v, rest = a.corner(i, i + 1), a.corner(i + 1, i + 1)
        taus[i, 0] = tau = find_reflection(v)
        reflect_rows(rest, v, tau)
        reflect_rows(rest.T, v, tau)
    identity(u)
    apply_reflections(u.corner(1, 1), a.corner(0, 1), taus)
    d.fill(lambda i, _: a[i, i])
    e.fill(lambda i, _: where(i + 1 < a.rows, a[i, i + (i + 1 < a.rows).astype(INT64)], 0))


def _ql_step(u: Matrix, d: Matrix, e: Matrix, negligible: Vector) -> None:
    """One step, with Wilkinson's shift, on each lane's own leading unreduced block."""
    n = d.rows
    end = Variable(d.number(n - 1))
    with backwards(n - 1) as i:
        end.set(where(abs(e[i, 0]) <= negligible, d.number(i), end.get()))
    half_gap, coupling = (d[1, 0] - d[0, 0]) * 0.5, e[0, 0]
    radius = copysign(sqrt(half_gap * half_gap + coupling * coupling), half_gap)
    shift = d[0, 0] - coupling * (coupling / (half_gap + radius))
    p, c, s = Variable(d[n - 1, 0] - shift), Variable(d.number(1)), Variable(d.number(0))
    with backwards(n - 1) as i:
        inside, off, diagonal = d.number(i) < end.get(), e[i, 0], d[i, 0] - shift
        g, h = (c.get() * off).rounded(), c.get() * p.get()
        length = sqrt(p.get() * p.get() + off * off)
        e[i + 1, 0] = where(inside, s.get() * length, e[i + 1, 0])
        cosine, sine = where(inside, p.get() / length, 1), where(inside, off / length, 0)
        d[i + 1, 0] = where(inside, sine * (cosine * g + sine * diagonal) + h + shift, d[i + 1, 0])
        p.set(cosine * diagonal - sine * g)
        c.set(cosine)
        s.set(sine)
        with for_range(0, u.columns) as j:
            first, second = u[i, j], u[i + 1, j]
            u[i, j], u[i + 1, j] = cosine * first - sine * second, cosine * second + sine * first
    moved = end.get() > 0
    e[0, 0] = where(moved, s.get() * p.get(), e[0, 0])
    d[0, 0] = where(moved, c.get() * p.get() + shift, d[0, 0])


def eigh(a: Matrix, u: Matrix, w: Matrix, e: Matrix) -> None:
    """Destroys a, which is finite and symmetric. An eigenvalue that does not converge is NaN."""
    n, largest = a.rows, Variable(a.number(0))
    with for_range(0, n) as i, for_range(0, i + 1) as j:
        largest.set(at_least(largest.get(), abs(a[i, j])))
    scale = where(largest.get() > 0, normalising_scale(largest.get()), 1)
    a.fill(lambda i, j: a[i, j] * scale)
    _tridiagonalise(a, u, w, e)
    negligible = (largest.get() * scale * (float(np.finfo(scale.dtype).eps) / 2)).rounded()
    with for_range(0, n - 1) as first:
        steps = Variable(constant(0, INT64))
        with loop_while(
            lambda: any_lane(abs(e[first, 0]) > negligible) & (steps.get() < _MOST_ITERATIONS)
        ):
            _ql_step(u.corner(first, 0), w.corner(first, 0), e.corner(first, 0), negligible)
            steps.set(steps.get() + 1)
        w[first, 0] = where(abs(e[first, 0]) > negligible, math.nan, w[first, 0])
    with for_range(0, n - 1) as i:
        swap_rows(i, first_best(i, n, lambda k: -w[k, 0])[1], w, u)
    w.fill(lambda i, _: w[i, 0] / scale)


@divisible
def orient_rows(u: Matrix) -> None:
    """Makes each row's largest entry positive.

    Entries that differ only by rounding are a tie. The first wins, and is made the largest.
    """
    with for_share(u.rows) as i:
        largest = Variable(u.number(0))
        with for_range(0, u.columns) as j:
            largest.set(at_least(largest.get(), abs(u[i, j])))
        tied = largest.get() * (1 - 8 * float(np.finfo(u.data.dtype).eps))
        winner, sign = Variable(u.number(0)), Variable(u.number(1))
        with backwards(u.columns) as j:
            wins = abs(u[i, j]) >= tied
            winner.set(where(wins, u.number(j), winner.get()))
            sign.set(where(wins, copysign(1, u[i, j]), sign.get()))
        with for_range(0, u.columns) as j:
            u[i, j] = where(winner.get() == u.number(j), largest.get(), u[i, j] * sign.get() + 0)
