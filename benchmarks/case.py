"""What a benchmark case is, and how peers are given its inputs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
import torch

jax.config.update("jax_enable_x64", True)

Call = Callable[[], Any]
Range = tuple[float, float]
USUAL_SHAPES = 0.1, 100  # Of Gamma, Beta and Dirichlet distributions.


@dataclass(frozen=True)
class Case:
    op: str
    tensors: dict[str, Any]
    peers: Callable[[], dict[str, Call]]  # Called only if the case is run.
    # (ours, theirs) -> a measure of disagreement, which must not exceed `agrees_within`.
    disagreement: Callable[[Any, Any], float]
    agrees_within: float
    variant: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    bound_by_memory: bool = False

    def report(self, dtype: str, seconds: float, ratio: float, notes: str) -> None:
        label = f"{self.op} {self.variant}"
        print(f"{label:42} {dtype:8} {1e3 * seconds:9.3g} {ratio:6.1f}x  {notes}", flush=True)


# Peers get their own array types before the clock starts, as their users would hold them.
def with_torch(function: Callable[..., Any], *arrays: Any) -> Call:
    tensors = [torch.as_tensor(array) for array in arrays]
    return lambda: function(*tensors)


def with_jax(function: Callable[..., Any], *arrays: Any) -> Call:
    """JAX has no views. It gets the whole of a strided array, and slices it in the jitted code."""
    strided = [np.ndim(x) > 0 and not x.flags.forc for x in arrays]
    held = [jax.numpy.asarray(x.base if cut else x) for x, cut in zip(arrays, strided, strict=True)]

    @jax.jit
    def jitted(*whole: Any) -> Any:
        return function(*[x[..., ::2] if cut else x for x, cut in zip(whole, strided, strict=True)])

    return lambda: jax.block_until_ready(jitted(*held))


def log_uniform(rng: np.random.Generator, low: float, high: float, size: Any) -> Any:
    return np.exp(rng.uniform(np.log(low), np.log(high), size))
