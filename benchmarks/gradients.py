"""The distribution gradients, at draws from log-uniform shapes.

NumPy has none of these ops, and JAX only those of the Gamma distribution.
"""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import torch

from .case import USUAL_SHAPES, Case, Range, log_uniform, with_jax, with_torch

COMPONENTS = 10


def _typical_relative_difference(ours: Any, theirs: Any) -> float:
    """The 90th percentile: PyTorch's fits are far off at some points."""
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    return float(np.nanquantile(abs(ours - theirs) / np.maximum(abs(ours), 1e-30), 0.9))


def _torch_beta_grad(alpha: Any, beta: Any, x: Any) -> Any:
    total, y = alpha + beta, 1 - x
    return torch._dirichlet_grad(x, alpha, total) * y, -torch._dirichlet_grad(y, beta, total) * x


def _torch_dirichlet_backward(dout: Any, x: Any, alpha: Any) -> Any:
    return torch.distributions.dirichlet._Dirichlet_backward(x, alpha, dout)


def _from_log(grad: Any, exp: Any) -> Any:
    return lambda alpha, log_x: grad(alpha, x := exp(log_x)) / x


TORCH = {
    "standard_gamma_grad": torch._standard_gamma_grad,
    "log_standard_gamma_grad": _from_log(torch._standard_gamma_grad, torch.exp),
    "dirichlet_grad": torch._dirichlet_grad,
    "beta_grad": _torch_beta_grad,
    "dirichlet_backward": _torch_dirichlet_backward,
}
JAX = {
    "standard_gamma_grad": jax.lax.random_gamma_grad,
    "log_standard_gamma_grad": _from_log(jax.lax.random_gamma_grad, jax.numpy.exp),
}


def cases(
    rng: np.random.Generator, size: int, dtype: str, shapes: Range = USUAL_SHAPES
) -> Iterator[Case]:
    info = np.finfo(dtype)
    alpha, beta = log_uniform(rng, *shapes, (2, size))
    gamma = np.maximum(rng.gamma(alpha), info.smallest_normal)
    share = rng.beta(alpha, beta).clip(info.smallest_normal, 1 - info.epsneg)
    row_alpha = log_uniform(rng, *shapes, (max(1, size // COMPONENTS), COMPONENTS))
    rows = rng.gamma(row_alpha)
    rows = np.maximum(rows / rows.sum(-1, keepdims=True), info.smallest_normal)
    inputs = {
        "standard_gamma_grad": {"alpha": alpha, "x": gamma},
        "log_standard_gamma_grad": {"alpha": alpha, "log_x": np.log(gamma)},
        "dirichlet_grad": {"x": share, "alpha": alpha, "total": alpha + beta},
        "beta_grad": {"alpha": alpha, "beta": beta, "x": share},
        "dirichlet_backward": {"dout": rng.normal(size=rows.shape), "x": rows, "alpha": row_alpha},
    }
    for op, drawn in inputs.items():
        tensors = {name: tensor.astype(dtype) for name, tensor in drawn.items()}
        peers = {"PyTorch": with_torch(TORCH[op], *tensors.values())}
        if op in JAX:
            peers["JAX"] = with_jax(JAX[op], *tensors.values())
        yield Case(op, tensors, peers.copy, _typical_relative_difference, agrees_within=0.02)
