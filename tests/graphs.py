"""Seeded random functions, written once for gradwire.trace, NumPy and JAX."""

from types import FunctionType, SimpleNamespace

import numpy as np
import scipy.special

SIDE = 4


def namespace(xp, special, **overrides):
    """NumPy or JAX, under the names that gradwire.trace has."""

    def symmetric(a):
        return (a + a.mT) / 2

    def gelqf(a):
        q, r = xp.linalg.qr(a.mT)
        signs = xp.sign(xp.diagonal(r, axis1=-2, axis2=-1))
        return (q * signs[..., None, :]).mT, (r * signs[..., None]).mT

    def syevd(a):
        w, v = xp.linalg.eigh(symmetric(a))
        return v.mT, w

    functions = {
        **{name: getattr(xp, name) for name in dir(xp) if name[0].islower()},
        "sigmoid": special.expit,
        "softplus": lambda x: xp.logaddexp(x, 0),
        "lgamma": special.gammaln,
        "digamma": special.digamma,
        "polygamma": special.polygamma,
        "logsumexp": special.logsumexp,
        "gather": xp.take,
        "potrf": lambda a: xp.linalg.cholesky(symmetric(a)),
        "potri": lambda f: xp.linalg.inv(xp.tril(f) @ xp.tril(f).mT),
        "trsm": lambda a, b: xp.linalg.solve(xp.tril(a), b),
        "trmm": lambda a, b: xp.tril(a) @ b,
        "syrk": lambda a: a @ a.mT,
        "gemm": lambda a, b, c: a @ b + c,
        "sumlogdiag": lambda a: xp.log(xp.diagonal(a, axis1=-2, axis2=-1)).sum(-1),
        "extractdiag": lambda a: xp.diagonal(a, axis1=-2, axis2=-1),
        "makediag": xp.diag,
        "inverse": xp.linalg.inv,
        "det": xp.linalg.det,
        "slogdet": xp.linalg.slogdet,
        "gelqf": gelqf,
        "syevd": syevd,
    }
    return SimpleNamespace(**functions | overrides)


NUMPY = namespace(np, scipy.special)
_EYE, _PICKS = np.eye(SIDE), np.array([2, 0, 2, -1])


def _definite(m, a):
    return m.syrk(a) / SIDE + _EYE * np.arange(1, SIDE + 1)


def _positive(m, a):
    return a * a + 0.5


# Each takes two (SIDE, SIDE) values of moderate size, and gives something that broadcasts to one.
STEPS = [
    lambda m, a, b: a * b - b,
    lambda m, a, b: a / _positive(m, b),
    lambda m, a, b: _positive(m, a) ** m.tanh(b),
    lambda m, a, b: m.exp(-(a**2)) + m.expm1(m.sin(b)),
    lambda m, a, b: m.log(_positive(m, a)) * m.cos(b),
    lambda m, a, b: m.log1p(a * a) - m.sqrt(_positive(m, b)),
    lambda m, a, b: m.sigmoid(a) * m.softplus(b) + abs(a - 0.123),
    lambda m, a, b: m.lgamma(_positive(m, a)) + m.digamma(_positive(m, b)),
    lambda m, a, b: m.polygamma(1, _positive(m, a) + 1),
    lambda m, a, b: m.where((a > 0.1) & ~(b > 0.7), a * b, m.maximum(a, b - 0.3)),
    lambda m, a, b: m.minimum(a, 0.31) + b % 0.77,
    lambda m, a, b: m.sum(a, 0) * m.mean(b, 1, keepdims=True),
    lambda m, a, b: m.max(a + _PICKS * 0.01 + np.arange(SIDE) * 0.1, 1)[:, None] * b,
    lambda m, a, b: m.logsumexp(a, axis=0) + m.logsumexp(b) / 4,
    lambda m, a, b: a.T.reshape(2, -1)[::-1].reshape(SIDE, SIDE) * b[1],
    lambda m, a, b: m.concatenate([a[:1], b[1:, ::-1] * 2]) + m.stack([a[0, 0], b[1, 2]] * 2),
    lambda m, a, b: m.gather(a, _PICKS, axis=1) * b[_PICKS, _PICKS[::-1]],
    lambda m, a, b: m.tril(a) @ m.triu(b, 1) / 2 + a[0] @ b / 2,
    lambda m, a, b: m.broadcast_to(a[2], (3, SIDE, SIDE)).sum(0) / 3 * b,
    lambda m, a, b: m.trsm(m.potrf(_definite(m, a) + b / 20), b),
    lambda m, a, b: m.potri(m.potrf(_definite(m, a))) + m.trmm(a, b) / 2,
    lambda m, a, b: m.sumlogdiag(_definite(m, a)) / 4 * m.makediag(m.extractdiag(b)),
    lambda m, a, b: m.gemm(a, m.inverse(_definite(m, b) + a / 20), b),
    lambda m, a, b: m.det(a / 2 + _EYE) * b / 2 + m.slogdet(_definite(m, b))[1] / 4,
    lambda m, a, b: sum(m.gelqf(a / 4 + _EYE * 2)) * b,
    lambda m, a, b: (lambda u, w: u * u * w / 2)(*m.syevd(_definite(m, a / 2) + b / 20)),
    lambda m, a, b: m.sum(m.potrf(m.stack([_definite(m, a), _definite(m, b)])), 0) / 2,
]


def random_function(m, seed, length=5):
    """Of a (SIDE, SIDE) matrix and a (SIDE,) vector, to a scalar. The seed picks the steps."""

    def function(x, v):
        rng, values = np.random.default_rng(seed), [x, x * v + v[:, None] / 2]
        for step in [seed % len(STEPS), *rng.integers(len(STEPS), size=length - 1)]:
            result = STEPS[step](m, values[-1], values[rng.integers(len(values) - 1)])
            values.append(m.tanh(m.broadcast_to(result, (SIDE, SIDE)) / 2) * 2)
        return m.sum(values[-1] * rng.normal(size=(SIDE, SIDE))) + m.sum(values[-2] ** 2)

    return function


def random_inputs(seed, *batch):
    rng = np.random.default_rng([seed, 1])
    return rng.uniform(-1, 1, (*batch, SIDE, SIDE)), rng.uniform(-1, 1, (*batch, SIDE))


def rewritten(function, m):
    """A function that is written with gradwire.trace as `gt`, in another namespace."""
    return FunctionType(function.__code__, function.__globals__ | {"gt": m})
