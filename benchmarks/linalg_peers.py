"""The linear algebra ops in PyTorch and JAX, and their backward passes alone."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import torch

from tests.matrices import Reference

jax.config.update("jax_enable_x64", True)


class InTorch(Reference):
    xp = torch

    def solve_triangular(self, a: Any, b: Any, lower: bool) -> Any:
        return torch.linalg.solve_triangular(a, b, upper=not lower)

    def cholesky_inverse(self, factor: Any) -> Any:
        return torch.cholesky_inverse(factor)

    def makediag(self, a: Any, offset: int = 0) -> Any:
        return torch.diag_embed(a, offset)

    def scatter(self, values: Any, side: int, rows: Any, columns: Any) -> Any:
        out = values.new_zeros((*values.shape[:-1], side, side))
        out[..., rows, columns] = values
        return out

    def take_along_rows(self, a: Any, indices: Any) -> Any:
        return torch.take_along_dim(a, indices, -1)


class InJax(Reference):
    xp = jax.numpy

    def solve_triangular(self, a: Any, b: Any, lower: bool) -> Any:
        batch = self.xp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (self.xp.broadcast_to(x, batch + x.shape[-2:]).astype(a.dtype) for x in (a, b))
        return jax.scipy.linalg.solve_triangular(a, b, lower=lower)

    def scatter(self, values: Any, side: int, rows: Any, columns: Any) -> Any:
        return (
            self.xp.zeros((*values.shape[:-1], side, side), values.dtype)
            .at[..., rows, columns]
            .set(values)
        )


def _differentiable(outputs: Any, count: int) -> tuple[Any, ...]:
    return outputs[-count:] if isinstance(outputs, tuple) else (outputs,)


def torch_call(
    name: str, inputs: dict[str, Any], options: dict[str, Any], cotangents: list[Any]
) -> Callable[[], Any]:
    """The forward op or, given cotangents, its backward pass."""
    tensors = {key: torch.tensor(x, requires_grad=bool(cotangents)) for key, x in inputs.items()}
    if not cotangents:
        return lambda: InTorch().call(name, tensors, options)
    outputs = _differentiable(InTorch().call(name, tensors, options), len(cotangents))
    held = [torch.tensor(each) for each in cotangents]
    backward = partial(torch.autograd.grad, outputs, [*tensors.values()], held, retain_graph=True)
    # There the gradient is a view of the cotangent. Ours is an array of its own.
    return (lambda: (backward()[0].clone(),)) if name == "makediag" else backward


def jax_call(
    name: str, inputs: dict[str, Any], options: dict[str, Any], cotangents: list[Any]
) -> Callable[[], Any]:
    def forward(*arrays: Any) -> Any:
        outputs = getattr(InJax(), name)(*arrays, **options)
        return _differentiable(outputs, len(cotangents)) if cotangents else outputs

    jitted, arguments = jax.jit(forward), [jax.numpy.asarray(x) for x in inputs.values()]
    if cotangents:
        _, pullback = jax.vjp(jitted, *arguments)
        jitted = jax.jit(lambda function, given: function(given))
        arguments = [pullback, tuple(map(jax.numpy.asarray, cotangents))]
    return lambda: jax.block_until_ready(jitted(*arguments))
