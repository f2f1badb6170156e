"""Implicit gradients by quadrature in mpmath: slow, and independent of the kernels' methods.

With t = log x for Gamma and t = logit x for Beta, dt/da is the integral of the score
log x - E[log x] against the density of t, over one tail, divided by the density. The tail is
chosen so that the score keeps its sign, and so nothing cancels.
"""

import math

import mpmath as mp
import numpy as np

NODES, WEIGHTS = np.polynomial.legendre.leggauss(14)


def _digits(*parameters):
    return 30 + 2 * int(max(abs(math.log10(p)) for p in parameters))


def _tail_integral(start, score_and_log_density, rate, landmarks):
    """`rate` bounds how fast the log density varies; near a landmark its shape changes."""
    score, log_density_at_start = score_and_log_density(start)
    direction = 1 if score > 0 else -1
    t, total = start, mp.mpf(0)
    while True:
        step = direction * min(3 / rate(t), 1 + min(abs(t - mark) for mark in landmarks) / 3)
        piece = mp.mpf(0)
        for node, weight in zip(NODES, WEIGHTS, strict=True):
            score, log_density = score_and_log_density(t + step * (1 + mp.mpf(node)) / 2)
            piece += weight * score * mp.exp(log_density - log_density_at_start)
        total += piece * step / 2
        t += step
        if log_density < log_density_at_start - 45 and abs(piece * step) < 1e-18 * total:
            return total


def _log_gamma_derivative(a, log_x):
    mean = mp.digamma(a)
    return _tail_integral(
        log_x,
        lambda t: (t - mean, a * t - mp.exp(t)),
        lambda t: abs(a - mp.exp(t)) + mp.exp(t / 2),
        landmarks=[0],
    )


def log_standard_gamma_grad(alpha, log_x):
    with mp.workdps(_digits(alpha, abs(log_x) + 1) + max(0, int(log_x))):
        return float(_log_gamma_derivative(mp.mpf(alpha), mp.mpf(log_x)))


def standard_gamma_grad(alpha, x):
    if x == 0:
        return 0.0
    with mp.workdps(_digits(alpha, max(x, 1))):
        return float(x * _log_gamma_derivative(mp.mpf(alpha), mp.log(x)))


def _logit_beta_derivative(a, b, logit):
    mean = mp.digamma(a) - mp.digamma(a + b)

    def score_and_log_density(t):
        log_x = min(t, 0) - mp.log1p(mp.exp(-abs(t)))
        return log_x - mean, a * log_x + b * (log_x - t)

    def rate(t):
        x, y = 1 / (1 + mp.exp(-t)), 1 / (1 + mp.exp(t))
        return abs(a * y - b * x) + mp.sqrt((a + b) * x * y)

    return _tail_integral(logit, score_and_log_density, rate, [0, mp.log(a), -mp.log(b)])


def dirichlet_grad(x, alpha, total):
    with mp.workdps(_digits(alpha, total, total - alpha)):
        x, a = mp.mpf(x), mp.mpf(alpha)
        if x in (0, 1):
            return float(x * (mp.digamma(total) - mp.digamma(a)) / (total - a))
        return float(x * _logit_beta_derivative(a, total - a, mp.log(x / (1 - x))))


def beta_grad(alpha, beta, x):
    if x in (0, 1):
        return 0.0, 0.0
    with mp.workdps(_digits(alpha, beta)):
        x, a, b = mp.mpf(x), mp.mpf(alpha), mp.mpf(beta)
        logit, jacobian = mp.log(x / (1 - x)), x * (1 - x)
        return (
            float(jacobian * _logit_beta_derivative(a, b, logit)),
            float(-jacobian * _logit_beta_derivative(b, a, -logit)),
        )


def dirichlet_backward(dout, x, alpha):
    with mp.workdps(60):
        total, projection = mp.fsum(alpha), mp.fdot(x, dout)
        return [
            dirichlet_grad(component, shape, total) * float(gradient - projection)
            for gradient, component, shape in zip(dout, x, alpha, strict=True)
        ]
