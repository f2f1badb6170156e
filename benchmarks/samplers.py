"""The samplers, with scalar parameters and with one set per draw, beside NumPy and PyTorch.

A peer with no direct way to take per-draw parameters or a dtype does what its users would:
it transforms a standard draw in place, or is timed without the conversion.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import stats

from .case import USUAL_SHAPES, Call, Case, Range, log_uniform

COMPONENTS = 10
_COMPARED = 20_000
_generator = np.random.default_rng(0)
np.seterr(divide="ignore")  # NumPy's Gamma draws underflow to 0, whose logarithm is taken.


def _distribution_distance(ours: Any, theirs: Any) -> float:
    """Kolmogorov and Smirnov's, over its 1-in-a-million critical value."""
    first, second = (
        np.asarray(each[0] if isinstance(each, tuple) else each, float).ravel()[:_COMPARED]
        for each in (ours, theirs)
    )
    return float(stats.ks_2samp(first, second, method="asymp").statistic * len(first) ** 0.5 / 3.8)


def _shifted(standard: Any, shift: Any, scale: Any) -> Any:
    standard *= scale
    standard += shift
    return standard


def _numpy(size: int, dtype: str) -> dict[str, Callable[..., Any]]:
    rng = _generator

    def normal(mean: Any, std: Any) -> Any:
        return _shifted(rng.standard_normal(size, dtype), mean, std)

    def dirichlet(alpha: Any) -> Any:
        if alpha.ndim == 1:
            return rng.dirichlet(alpha, size // COMPONENTS)
        draws = rng.standard_gamma(alpha, dtype=dtype)
        return draws / draws.sum(-1, keepdims=True)

    return {
        "uniform": lambda low, high: _shifted(rng.random(size, dtype), low, high - low),
        "normal": normal,
        "log_normal": lambda mean, std: np.exp(x := normal(mean, std), out=x),
        "cauchy": lambda median, sigma: _shifted(rng.standard_cauchy(size), median, sigma),
        "exponential": lambda rate: np.divide(x := rng.standard_exponential(size, dtype), rate, x),
        "bernoulli": lambda p: rng.random(size, dtype) < p,
        "geometric": partial(rng.geometric, size=size),
        "integers": partial(rng.integers, size=size),
        "poisson": partial(rng.poisson, size=size),
        "binomial": partial(rng.binomial, size=size),
        "standard_gamma": partial(rng.standard_gamma, size=size, dtype=dtype),
        "log_standard_gamma": lambda alpha: np.log(rng.standard_gamma(alpha, size, dtype)),
        "beta": partial(rng.beta, size=size),
        "dirichlet": dirichlet,
        "log_dirichlet": lambda alpha: np.log(dirichlet(alpha)),
    }


def _torch(size: int, dtype: str, scalar: bool) -> dict[str, Callable[..., Any]]:
    empty = partial(torch.empty, size, dtype=getattr(torch, dtype))

    def full(parameter: Any) -> Any:
        return torch.as_tensor(parameter, dtype=getattr(torch, dtype)).expand(size)

    def gamma(alpha: Any) -> Any:
        return torch._standard_gamma(full(alpha))

    def beta(alpha: Any, beta: Any) -> Any:
        return torch._sample_dirichlet(torch.stack([full(alpha), full(beta)], -1))[:, 0]

    def beta_rsample(a: Any, b: Any) -> Any:
        x, a, b = beta(a, b), full(a), full(b)
        grad = torch._dirichlet_grad
        return x, grad(x, a, a + b) * (1 - x), -grad(1 - x, b, a + b) * x

    def dirichlet(alpha: Any) -> Any:
        return torch._sample_dirichlet(alpha.expand(size // COMPONENTS, COMPONENTS))

    either = {
        "bernoulli": lambda p: torch.empty(size, dtype=torch.bool).bernoulli_(p),
        "poisson": lambda rate: torch.poisson(full(rate)),
        "binomial": lambda count, prob: torch.binomial(full(count), full(prob)),
        "standard_gamma": gamma,
        "log_standard_gamma": lambda alpha: gamma(alpha).log_(),
        "beta": beta,
        "dirichlet": dirichlet,
        "log_dirichlet": lambda alpha: dirichlet(alpha).log_(),
        "standard_gamma_rsample": lambda a: (x := gamma(a), torch._standard_gamma_grad(full(a), x)),
        "beta_rsample": beta_rsample,
    }
    if scalar:
        direct = ("uniform", "normal", "log_normal", "cauchy", "exponential", "geometric")
        return either | {
            **{op: partial(lambda op, *p: getattr(empty(), f"{op}_")(*p), op) for op in direct},
            "integers": lambda low, high: torch.randint(low, high, (size,)),
        }
    return either | {
        "uniform": lambda low, high: empty().uniform_().mul_(high - low).add_(low),
        "normal": torch.normal,
        "log_normal": lambda mean, std: torch.normal(mean, std).exp_(),
        "cauchy": lambda median, sigma: empty().cauchy_().mul_(sigma).add_(median),
        "exponential": lambda rate: empty().exponential_().div_(rate),
        "geometric": lambda p: empty().uniform_().log_().div_(torch.log1p(-p)).ceil_(),
    }


def _parameters(
    rng: np.random.Generator, size: int, shapes: Range
) -> dict[str, dict[str, tuple[Any, Any]]]:
    """Each parameter as a scalar, and as one value per draw."""
    location, scale = (1.0, rng.normal(size=size)), (2.0, rng.uniform(0.5, 2, size))
    probability = (0.3, rng.uniform(0.01, 0.99, size))
    alpha, beta = ((value, log_uniform(rng, *shapes, size)) for value in (2.5, 4.0))
    rows = log_uniform(rng, *shapes, (size // COMPONENTS + 1, COMPONENTS))
    return {
        "uniform": {"low": location, "high": (3.0, location[1] + scale[1])},
        "normal": {"mean": location, "std": scale},
        "log_normal": {"mean": location, "std": scale},
        "cauchy": {"median": location, "sigma": scale},
        "exponential": {"rate": scale},
        "bernoulli": {"p": probability},
        "geometric": {"p": probability},
        "integers": {
            "low": (0, rng.integers(-9, 0, size)),
            "high": (1000, rng.integers(1, 1000, size)),
        },
        "poisson": {"rate": (20.0, log_uniform(rng, shapes[0], 10 * shapes[1], size))},
        "binomial": {"count": (100, rng.integers(1, 1000, size)), "prob": probability},
        "standard_gamma": {"alpha": alpha},
        "log_standard_gamma": {"alpha": alpha},
        "beta": {"alpha": alpha, "beta": beta},
        "dirichlet": {"alpha": (rows[0], rows[1:])},
        "log_dirichlet": {"alpha": (rows[0], rows[1:])},
        "standard_gamma_rsample": {"alpha": alpha},
        "beta_rsample": {"alpha": alpha, "beta": beta},
    }


def _as(dtype: str, value: Any) -> Any:
    return (
        value.astype(dtype) if isinstance(value, np.ndarray) and value.dtype.kind == "f" else value
    )


def _multinomial_cases(rng: np.random.Generator, size: int, dtype: str) -> Iterator[Case]:
    for rows, k, samples, replacement in [
        (1, 1000, size, True),
        (size // 100, 100, 100, True),
        (size, 10, 1, False),
        (size // 10, 50, 10, False),
        (1, 2 * size, size, False),
    ]:
        weights = rng.uniform(0, 1, (rows, k)).astype(dtype)
        peers: dict[str, Call] = {
            "PyTorch": partial(torch.multinomial, torch.as_tensor(weights), samples, replacement)
        }
        if rows == 1:
            p = weights[0] / weights[0].sum(dtype=float).astype(float)
            peers["NumPy"] = partial(_generator.choice, k, samples, replacement, p / p.sum())
        variant = f"{rows}x{k}, {samples} {'with' if replacement else 'without'}"
        options = {"num_samples": samples, "replacement": replacement}
        yield Case(
            "multinomial",
            {"weights": weights},
            peers.copy,
            _distribution_distance,
            1,
            variant,
            options,
        )


def cases(
    rng: np.random.Generator, size: int, dtype: str, shapes: Range = USUAL_SHAPES
) -> Iterator[Case]:
    size = max(size, 100)
    for op, parameters in _parameters(rng, size, shapes).items():
        for which, variant in enumerate(("scalar", "per draw")):
            tensors = {name: _as(dtype, pair[which]) for name, pair in parameters.items()}
            held = [
                torch.as_tensor(t) if isinstance(t, np.ndarray) else t for t in tensors.values()
            ]
            libraries = {
                "NumPy": (_numpy(size, dtype), list(tensors.values())),
                "PyTorch": (_torch(size, dtype, scalar=not which), held),
            }
            peers: dict[str, Call] = {
                name: partial(ops[op], *values)
                for name, (ops, values) in libraries.items()
                if op in ops
            }
            options: dict[str, Any] = {"size": size // COMPONENTS if "dirichlet" in op else size}
            if op not in ("bernoulli", "geometric", "integers", "poisson", "binomial"):
                options["dtype"] = dtype
            yield Case(op, tensors, peers.copy, _distribution_distance, 1, variant, options)
    yield from _multinomial_cases(rng, size, dtype)
