"""Random inputs for the ops, as dicts of arrays."""

import numpy as np
from scipy import special

SHAPES = (1e-4, 1e7)


def log_uniform(rng, low, high, count):
    return np.exp(rng.uniform(np.log(low), np.log(high), count))


def _shapes(rng, count):
    """Half from the whole domain, and half from where the regimes meet."""
    wide, narrow = log_uniform(rng, *SHAPES, count), log_uniform(rng, 0.3, 300, count)
    return np.where(rng.random(count) < 0.5, wide, narrow)


def _tails(rng, count):
    """A tail probability down to 1e-12, and whether the tail is the upper one."""
    far, near = log_uniform(rng, 1e-12, 0.5, count), rng.uniform(0, 0.5, count)
    return np.where(rng.random(count) < 0.5, far, near), rng.random(count) < 0.5


def gamma(rng, count):
    alpha, (tail, upper) = _shapes(rng, count), _tails(rng, count)
    x = np.where(upper, special.gammainccinv(alpha, tail), special.gammaincinv(alpha, tail))
    return {"alpha": alpha, "x": x}


def log_gamma(rng, count):
    alpha, x = gamma(rng, count).values()
    underflowed = np.log(log_uniform(rng, 1e-12, 0.5, count)) / alpha
    return {"alpha": alpha, "log_x": np.log(x, out=underflowed, where=x > 1e-300)}


def beta(rng, count):
    a, b, (tail, upper) = _shapes(rng, count), _shapes(rng, count), _tails(rng, count)
    x = np.where(upper, special.betainccinv(a, b, tail), special.betaincinv(a, b, tail))
    return {"alpha": a, "beta": b, "x": x}


def dirichlet(rng, count):
    a, b, x = beta(rng, count).values()
    return {"x": x, "alpha": a, "total": a + np.maximum(b, 1e-6 * a)}


def dirichlet_rows(rng, count):
    alpha = log_uniform(rng, 0.2, 300, (count, 3))
    draws = rng.gamma(alpha)
    x = draws / draws.sum(-1, keepdims=True)
    return {"dout": rng.normal(size=alpha.shape), "x": x, "alpha": alpha}


def ranges(*row, **bounds):
    """A maker of tensors that are log-uniform within (low, high) or (low, high, dtype)."""

    def draw(rng, count):
        return {
            name: log_uniform(rng, low, high, (count, *row)).astype(*dtype or [float])
            for name, (low, high, *dtype) in bounds.items()
        }

    return draw
