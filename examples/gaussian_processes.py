"""Fits a Gaussian process to every 32-week window of the Mauna Loa CO2 record, all at once.

The data is Keeling and Whorf's, as statsmodels carries it.
"""

import matplotlib.pyplot as plt
import numpy as np
from common import Adam, arguments
from statsmodels.datasets import co2
from tqdm import trange

from gradwire import Client
from gradwire import trace as gt


def negative_log_likelihood(theta, t, y):
    scale, length, noise = gt.exp(theta[0]), gt.exp(theta[1]), gt.exp(theta[2])
    lag = (t[:, None] - t[None, :]) / length
    factor = gt.potrf(scale * gt.exp(-0.5 * lag**2) + noise * np.eye(t.shape[0]))
    z = gt.trsm(factor, y[:, None])
    return 0.5 * gt.sum(z * z) + gt.sumlogdiag(factor)


def main():
    options = arguments(__doc__, "gaussian_processes.png")
    record = co2.load_pandas().data.co2.dropna()[: options.rows]
    years = (record.index.year + record.index.dayofyear / 365.25).to_numpy()
    times, values = (np.lib.stride_tricks.sliding_window_view(x, 32) for x in (years, record))
    theta = np.tile(np.log([1, 0.05, 1]), (len(times), 1))
    with Client(options.url) as gw:
        f, adam = gw.compile(negative_log_likelihood, batched=True), Adam(theta, rate=0.1)
        t, y = gw.put(times), gw.put(values - values.mean(1, keepdims=True))
        before = f(theta, t, y).mean()
        for _ in trange(100, desc=f"{len(theta)} processes"):
            loss, gradient = f.value_and_grad(theta, t, y)
            adam.step(gradient)
    print(f"The mean loss went from {before:.2f} to {loss.mean():.2f}")
    plt.plot(times.mean(1), np.exp(theta[:, 2] / 2), ".", markersize=2)
    plt.gca().set(xlabel="year", ylabel="fitted noise, ppm", title="CO2 at Mauna Loa")
    plt.savefig(options.plot)


if __name__ == "__main__":
    main()
