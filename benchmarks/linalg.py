"""Linear algebra, on batches of square matrices with half the size in elements."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gradwire_service import LocalClient
from tests.matrices import backward_inputs, forward_inputs
from tests.records import LINALG

from .case import Call, Case
from .linalg_peers import jax_call, torch_call


class Form(NamedTuple):
    """How a case differs from C-ordered batches of square matrices, with default options."""

    options: Mapping[str, Any] = {}
    extra: int = 0  # By which sides differ, where they may.
    shared: str = ""  # An input that has no batch.
    transposed: bool = False  # In memory, as PyTorch's factorisations return matrices.

    def laid_out(self, x: Any, dtype: str) -> Any:
        is_matrix = self.transposed and x.ndim == 3
        return x.mT.astype(dtype, order="C").mT if is_matrix else x.astype(dtype, order="C")

    def __str__(self) -> str:
        words = [f"{key}={value}" for key, value in self.options.items() if value]
        words += [f"less {self.extra}"] * bool(self.extra) + ["transposed"] * self.transposed
        return " ".join(words + [f"shared {self.shared}"] * bool(self.shared))


_PLAIN = Form()


def _difference(op: str, lower: bool, ours: Any, theirs: Any) -> float:
    ours, theirs = (each if isinstance(each, tuple) else (each,) for each in (ours, theirs))
    # PyTorch fills the triangle that potri does not read, and its eigh's gradient is lopsided.
    triangle = np.tril if lower else np.triu
    seen = {"potri_backward": triangle, "syevd_backward": lambda a: a + a.mT}.get(op, np.asarray)
    pairs = [(seen(a), seen(np.asarray(b))) for a, b in zip(ours, theirs, strict=True)]
    return max(float(abs(a - b).mean() / (abs(a).mean() + 1e-30)) for a, b in pairs)


def _peers(*call: Any) -> dict[str, Call]:
    return {"PyTorch": torch_call(*call), "JAX": jax_call(*call)}


def case(
    op: str, rng: np.random.Generator, batch: int, side: int, dtype: str, form: Form = _PLAIN
) -> Case:
    name, options, cotangents = op.removesuffix("_backward"), dict(form.options), []
    drawn = forward_inputs(name, rng, (batch,), side, options, form.extra)
    tensors = inputs = {
        key: form.laid_out(x[0] if key == form.shared else x, dtype) for key, x in drawn.items()
    }
    if op != name:
        outputs = getattr(LocalClient(), name)(**inputs, **options)
        given = backward_inputs(name, rng, inputs, outputs)
        tensors = {key: form.laid_out(x, dtype) for key, x in given.items()}
        cotangents = [x for key, x in tensors.items() if key.startswith("d")]
    peers = partial(_peers, name, inputs, options, cotangents)
    difference = partial(_difference, op, options.get("lower", True))
    return Case(op, tensors, peers, difference, 1e-2, f"{side} x{batch} {form}".strip(), options)


def cases(rng: np.random.Generator, size: int, dtype: str, sides: list[int]) -> Iterator[Case]:
    for op in LINALG:
        for side in sides:
            yield case(op, rng, max(1, size // (2 * side**2)), side, dtype)
