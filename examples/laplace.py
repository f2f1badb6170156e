"""Logistic regression by Newton steps on Hessian-vector products, with Laplace error bars.

Does a person see a doctor at all in a year? The data is from the RAND Health Insurance Experiment,
as statsmodels carries it.
"""

import matplotlib.pyplot as plt
import numpy as np
from common import arguments
from scipy.sparse.linalg import LinearOperator, cg
from statsmodels.datasets import randhie
from tqdm import trange

from gradwire import Client
from gradwire import trace as gt


def negative_log_posterior(w, features, labels):
    logits = features @ w
    return gt.sum(gt.softplus(logits) - labels * logits) + 0.5 * gt.sum(w**2)


def main():
    options = arguments(__doc__, "laplace.png")
    data = randhie.load_pandas().data[: options.rows]
    table = data.drop(columns="mdvis")
    table = ((table - table.mean()) / table.std()).fillna(0).assign(intercept=1.0)
    w = np.zeros(table.shape[1])
    with Client(options.url) as gw:
        f, held = gw.compile(negative_log_posterior), (gw.put(table), gw.put(data.mdvis > 0))
        hessian = LinearOperator(
            (w.size, w.size), lambda v: f.hvp(w, *held, tangent=v), dtype=float
        )
        before = f(w, *held)
        for _ in trange(8, desc="Newton steps"):
            loss, gradient = f.value_and_grad(w, *held)
            w -= cg(hessian, gradient)[0]
        errors = np.sqrt(np.diag(np.linalg.inv(f.hessian(w, *held))))
    print(f"The loss went from {before:.1f} to {loss:.1f}")
    plt.errorbar(w, table.columns, xerr=2 * errors, fmt="o")
    plt.gca().set(xlabel="log odds for each standard deviation, with two standard errors")
    plt.savefig(options.plot)


if __name__ == "__main__":
    main()
