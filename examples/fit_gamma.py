"""Fits the shape of a Gamma distribution by stochastic gradient descent through its draws.

The loss E[(x - target)**2] is least at alpha = target - 1/2. Start the service, then run
`python examples/fit_gamma.py [URL]`.
"""

import sys

import numpy as np

from gradwire import Client

targets = np.array([0.75, 3.0, 40.0])
alpha = np.ones(3)
rng = np.random.default_rng(0)

with Client(*sys.argv[1:]) as gw:
    for _ in range(60):
        x = rng.standard_gamma(alpha, size=(20_000, 3))
        dloss_dalpha = (2 * (x - targets) * gw.standard_gamma_grad(alpha, x)).mean(axis=0)
        alpha -= 0.1 * dloss_dalpha

print("fitted", alpha.round(2))
print("exact ", targets - 0.5)
