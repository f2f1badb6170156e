"""Linear algebra, on batches of square matrices with half the size in elements."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gradwire_service import LocalClient
from tests.matrices import backward_inputs, forward_inputs
from tests.records import LINALG

from .case import Call, Case
from .linalg_peers import jax_call, torch_call


def _difference(op: str, ours: Any, theirs: Any) -> float:
    ours, theirs = (each if isinstance(each, tuple) else (each,) for each in (ours, theirs))
    # PyTorch fills the triangle that potri does not read, and its eigh's gradient is lopsided.
    seen = {"potri_backward": np.tril, "syevd_backward": lambda a: a + a.mT}.get(op, np.asarray)
    pairs = [(seen(a), seen(np.asarray(b))) for a, b in zip(ours, theirs, strict=True)]
    return max(float(abs(a - b).mean() / (abs(a).mean() + 1e-30)) for a, b in pairs)


def _peers(*call: Any) -> dict[str, Call]:
    return {"PyTorch": torch_call(*call), "JAX": jax_call(*call)}


def case(op: str, rng: np.random.Generator, batch: int, side: int, dtype: str) -> Case:
    name, cotangents = op.removesuffix("_backward"), []
    drawn = forward_inputs(name, rng, (batch,), side, {})
    tensors = inputs = {key: x.astype(dtype) for key, x in drawn.items()}
    if op != name:
        given = backward_inputs(name, rng, inputs, getattr(LocalClient(), name)(**inputs))
        tensors = {key: x.astype(dtype) for key, x in given.items()}
        cotangents = [x for key, x in tensors.items() if key.startswith("d")]
    peers = partial(_peers, name, inputs, {}, cotangents)
    return Case(op, tensors, peers, partial(_difference, op), 1e-2, f"{side} x{batch}")


def cases(rng: np.random.Generator, size: int, dtype: str, sides: list[int]) -> Iterator[Case]:
    for op in LINALG:
        for side in sides:
            yield case(op, rng, max(1, size // (2 * side**2)), side, dtype)
