"""Samplers and distribution gradients in a graph, with their derivatives."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradwire import trace as gt
from gradwire.declaration import Op
from gradwire.dtypes import FLOAT64, promote_to_float
from gradwire.graph.graph import Node
from gradwire.graph.primitives import INT64, Spec
from gradwire.graph.tracer import Tracer
from gradwire.ops import OPS
from gradwire.shapes import Shape

from .core import common_shape, full, graph, like_first, through, with_rank

# A draw is this function of its parameters and of the standard draw, which has these parameters.
_FROM_STANDARD: dict[str, tuple[str, tuple[float, ...], Callable[..., Tracer]]] = {
    "uniform": ("uniform", (0, 1), lambda u, low, high: low + u * (high - low)),
    "normal": ("normal", (0, 1), lambda z, mean, std: mean + z * std),
    "log_normal": ("normal", (0, 1), lambda z, mean, std: gt.exp(mean + z * std)),
    "cauchy": ("cauchy", (0, 1), lambda z, median, sigma: median + z * sigma),
    "exponential": ("exponential", (1,), lambda e, rate: e / rate),
}
# Central differences of eighth order.
_STEP = 1 / 16
_OFFSETS = np.array([-4, -3, -2, -1, 1, 2, 3, 4]) * _STEP
_WEIGHTS = np.array([3, -32, 168, -672, 672, -168, 32, -3]) / (840 * _STEP)


def is_discrete(node: Node) -> bool:
    return "stream" in node.options and OPS[node.op].dtype is not None


def expand(
    op: Op[..., Any], args: Sequence[Tracer], options: dict[str, Any], specs: Sequence[Spec]
) -> list[Tracer]:
    name, (dtype, shape) = op.name, specs[0]
    named = dict(zip(op.inputs, args, strict=True))
    layout = op.shapes({key: x.shape for key, x in named.items()}, options)
    floating = promote_to_float(x.dtype for key, x in named.items() if key not in op.whole_inputs)
    rank = len(layout.batch + layout.row)
    dtypes = {key: INT64 if x.dtype.kind == "b" else x.dtype for key, x in named.items()}
    args = [
        with_rank(x.astype(dtypes[key] if key in op.whole_inputs else floating), rank)
        for key, x in named.items()
    ]
    if "seed" not in options:
        outputs = graph().add(name, args, {}, specs)
        return [through(outputs[0], _LIKE[name](*args))] if name in _LIKE else outputs

    graph().draws += 1
    options = {key: x for key, x in options.items() if key not in ("seed", "offset")}
    options |= {"stream": graph().draws, "size": layout.batch, "dtype": dtype.name}

    def draw(op: str, *parameters: Tracer, size: Shape = layout.batch) -> list[Tracer]:
        specs = [(dtype, shape)] * len(OPS[op].outputs)
        return graph().add(op, parameters, options | {"size": size}, specs)

    if name in _FROM_STANDARD:
        standard, parameters, transform = _FROM_STANDARD[name]
        (noise,) = draw(standard, *(full(x, dtype, (1,) * rank) for x in parameters))
        return [through(draw(name, *args)[0], transform(noise, *args))]
    if name == "log_dirichlet":
        (logs,) = draw("log_standard_gamma", *args, size=shape)
        return [logs - gt.logsumexp(logs, -1, keepdims=True)]
    if name == "standard_gamma_rsample":
        (x,) = draw("standard_gamma", *args)
        return [x, gt.standard_gamma_grad(*args, x).astype(dtype)]
    if name == "beta_rsample" or (name == "beta" and graph().differentiates):
        return _beta_outputs(draw("beta_rsample", *args)[0].node)[: len(specs)]
    return draw(name, *args)


def _beta_outputs(node: Node) -> list[Tracer]:
    """The op's own derivatives are right even where the draw has rounded to near 1."""
    x, *derivatives = node.outputs
    return [x, *map(through, derivatives, gt.beta_grad(*node.args, x))]


def _dirichlet_grad(x: Tracer, alpha: Tracer, total: Tracer) -> Tracer:
    others = gt.maximum(total - alpha, float(np.finfo(total.dtype).smallest_normal))
    result: Tracer = gt.beta_grad(alpha, others, x).dalpha / (1 - x)
    return result


def _dirichlet_backward(dout: Tracer, x: Tracer, alpha: Tracer) -> Tracer:
    length = common_shape(dout, x, alpha)[-1]
    x, alpha = (
        gt.broadcast_to(each.astype(FLOAT64), (*each.shape[:-1], length)) for each in (x, alpha)
    )
    slope = _dirichlet_grad(x, alpha, alpha.sum(-1, keepdims=True))
    return slope * (dout - gt.sum(x * dout, -1, keepdims=True))


# What these ops' derivatives are taken from.
_LIKE: dict[str, Callable[..., Tracer]] = {
    "dirichlet_grad": _dirichlet_grad,
    "dirichlet_backward": _dirichlet_backward,
}


def _slopes(node: Node, position: int) -> list[Tracer]:
    """Of a gradient op's outputs, along the logarithm of a positive argument, or along log_x."""
    op, args = OPS[node.op], [x.astype(FLOAT64)[..., None] for x in node.args]
    x, is_log = args[position], list(op.inputs)[position] == "log_x"
    args[position] = x + _OFFSETS if is_log else x * np.exp(_OFFSETS)
    slopes = [gt.sum(each * _WEIGHTS, -1) for each in graph().apply(node.op, args, {})]
    return slopes if is_log else [slope / x[..., 0] for slope in slopes]


def _beta_slopes_in_x(node: Node) -> list[Tracer]:
    """From dF/dalpha + f dx/dalpha = 0, differentiated in x."""
    alpha, beta, x = (each.astype(FLOAT64) for each in node.args)
    density_slope, psi = (alpha - 1) / x - (beta - 1) / (1 - x), gt.digamma(alpha + beta)
    scores = gt.log(x) - gt.digamma(alpha) + psi, gt.log1p(-x) - gt.digamma(beta) + psi
    derivatives = gt.beta_grad(alpha, beta, x)
    return [-score - each * density_slope for score, each in zip(scores, derivatives, strict=True)]


def rule(node: Node, cotangents: Sequence[Tracer | None], position: int) -> Tracer:
    g, x = cotangents[0], node.outputs[0]
    if "stream" not in node.options:
        in_x = (node.op, position) == ("beta_grad", 2)
        slopes = _beta_slopes_in_x(node) if in_x else _slopes(node, position)
        limit = "through Gamma, Beta and Dirichlet draws, derivatives go to second order only"
        terms = [
            each * like_first("final", slope, limit=limit)
            for each, slope in zip(cotangents, slopes, strict=True)
            if each is not None
        ]
        return sum(terms[1:], terms[0])
    assert g is not None
    result: Tracer
    match node.op:
        case "standard_gamma" | "log_standard_gamma":
            result = g * getattr(gt, f"{node.op}_grad")(*node.args, x)
        case "dirichlet":
            result = gt.dirichlet_backward(g, x, *node.args)
        case _:
            result = g * _beta_outputs(node)[1 + position]
    return result
