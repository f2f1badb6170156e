"""Compiles a kernel with Numba, through a disk cache that cannot go stale."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from types import FunctionType
from typing import Any

import llvmlite
import numba
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from ..op import Array
from ..simd.emit import INT64, Dtype, emitting_into
from ..simd.formats import HALVES, carrier
from ..simd.memory import Pointer, Span
from ..simd.vector import Vector

# Takes the inputs and then the outputs, as one tuple of flat arrays, and returns a status.
Kernel = Callable[[tuple[Array, ...]], int]


def _source_digest() -> str:
    digest = hashlib.sha256()
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


# Taken at import, so that it describes the code that this process runs.
_SOURCE_DIGEST = _source_digest()
_compile_lock = threading.Lock()


def _target() -> tuple[str, str, str]:
    """The triple, CPU model and features that Numba compiles for."""
    return cpu_target.target_context.codegen().magic_tuple()  # type: ignore[no-any-return]


def register_bytes() -> int:
    features = _target()[2].split(",")
    return 64 if "+avx512f" in features else 32 if "+avx" in features else 16


def _entry(arrays: tuple[Array, ...]) -> int:
    return body(arrays)  # type: ignore[name-defined, no-any-return]  # noqa: F821


def compile_kernel(
    formula: Callable[..., object],
    identity: str,
    emit: Callable[[list[Span], list[Span]], Vector],
    input_dtypes: Sequence[Dtype],
    output_dtypes: Sequence[Dtype],
) -> Kernel:
    """Build the kernel whose code `emit(inputs, outputs)` writes, or load it from disk.

    `identity` must spell out whatever that code depends on, other than the formula's name,
    the dtypes and this package's sources.
    """
    dtypes = (*input_dtypes, *output_dtypes)
    arrays = types.Tuple(
        [
            types.Array(
                numba.from_dtype(carrier(dtype)), 1, "C", readonly=position < len(input_dtypes)
            )
            for position, dtype in enumerate(dtypes)
        ]
    )

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        spans = []
        values = cgutils.unpack_tuple(builder, arguments[0])
        for array_type, value, dtype in zip(arrays, values, dtypes, strict=True):
            array = context.make_array(array_type)(context, builder, value)
            spans.append(Span(Pointer(array.data, dtype), Vector(array.nitems, INT64)))
        with emitting_into(builder):
            status = emit(spans[: len(input_dtypes)], spans[len(input_dtypes) :])
            return status.astype(INT64).value

    # Numba checks only the file of the function that it caches, and its key would pickle a
    # closure differently in each process. So the body is a global, and the name is the key.
    body = intrinsic(lambda typing_context, given: (types.int64(arrays), generate))
    entry = FunctionType(_entry.__code__, {"body": body, "__name__": __name__})
    with _compile_lock:
        key = (formula.__module__, formula.__qualname__, identity, str(arrays), str(dtypes))
        toolchain = (_SOURCE_DIGEST, llvmlite.__version__, _target())
        digest = hashlib.sha256(repr((key, toolchain)).encode()).hexdigest()
        entry.__qualname__ = f"{formula.__name__}_{digest[:20]}"
        jit = numba.njit(types.int64(arrays), cache=True, nogil=True, no_cfunc_wrapper=True)
        kernel: Kernel = jit(entry)
    if any(dtype in HALVES for dtype in dtypes):
        return lambda given: kernel(tuple(array.view(carrier(array.dtype)) for array in given))
    return kernel
