"""One backward pass of a binary op in PyTorch, with the graph below it built beforehand."""

from collections.abc import Callable
from typing import Any

import torch

_COTANGENTS = [["dout"], ["ddx", "ddy"], ["d_ddout", "d_dx", "d_dy"]]
_VARIABLES = [["x", "y"], ["dout", "x", "y"], ["dout", "x", "y", "ddx", "ddy"]]


def torch_backward(name: str, order: int, arrays: dict[str, Any]) -> Callable[[], Any]:
    tensors = {key: torch.as_tensor(array).requires_grad_() for key, array in arrays.items()}

    def backward(level: int, outputs: Any, differentiable: bool) -> Any:
        cotangents = [tensors[key] for key in _COTANGENTS[level]]
        live = [pair for pair in zip(outputs, cotangents, strict=True) if pair[0].requires_grad]
        variables = [tensors[key] for key in _VARIABLES[level]]
        if not live:
            return [torch.zeros_like(variable) for variable in variables]
        return torch.autograd.grad(
            [output for output, _ in live],
            variables,
            [cotangent if differentiable else cotangent.detach() for _, cotangent in live],
            retain_graph=True,
            create_graph=differentiable,
            materialize_grads=True,
        )

    outputs = [getattr(torch, name)(tensors["x"], tensors["y"])]
    for level in range(order - 1):
        outputs = backward(level, outputs, differentiable=True)
    return lambda: backward(order - 1, outputs, differentiable=False)
