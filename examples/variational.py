"""Gives each person a Gamma posterior for their rate of doctor visits, under a log-normal prior.

The data is from the RAND Health Insurance Experiment, as statsmodels carries it.
"""

import matplotlib.pyplot as plt
import numpy as np
from common import Adam, arguments
from statsmodels.datasets import randhie
from tqdm import trange

from gradwire import Client
from gradwire import trace as gt

DRAWS = 16


def negative_elbo(own, prior, visits):
    """For one person. own is the log of a Gamma's shape and mean; prior a mean and a log spread."""
    shape, log_scale = gt.exp(own[0]), own[1] - own[0]
    log_rate = gt.log(gt.standard_gamma(shape, size=DRAWS)) + log_scale
    likelihood = visits * log_rate - gt.exp(log_rate)
    density = -0.5 * ((log_rate - prior[0]) / gt.exp(prior[1])) ** 2 - prior[1] - log_rate
    entropy = shape + log_scale + gt.lgamma(shape) + (1 - shape) * gt.digamma(shape)
    return -gt.mean(likelihood + density) - entropy


def main():
    options = arguments(__doc__, "variational.png")
    counts = randhie.load_pandas().data.mdvis.to_numpy(float)[: options.rows]
    own, prior = np.zeros((len(counts), 2)), np.zeros(2)
    optimisers, losses = [Adam(own, rate=0.05), Adam(prior, rate=0.02)], []
    with Client(options.url) as gw:
        f, visits = gw.compile(negative_elbo, batched=("own", "visits")), gw.put(counts)
        for step in trange(300, desc=f"{len(counts)} posteriors"):
            loss, gradients = f.value_and_grad(own, prior, visits, wrt=(0, 1), seed=step)
            for optimiser, gradient in zip(optimisers, gradients, strict=True):
                optimiser.step(gradient)
            losses.append(loss.mean())
    print(f"The mean loss went from {losses[0]:.2f} to {losses[-1]:.2f}")
    plt.plot(counts, np.exp(own[:, 1]), ".", markersize=2)
    plt.axline((0, 0), slope=1, color="grey", linewidth=0.5)
    plt.gca().set(
        xlabel="visits in a year", ylabel="posterior mean rate", xscale="symlog", yscale="symlog"
    )
    plt.savefig(options.plot)


if __name__ == "__main__":
    main()
