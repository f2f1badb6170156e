"""Compiles a kernel with Numba, through a disk cache that cannot go stale."""

import inspect
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from types import FunctionType
from typing import Any, TypeVar, cast

import llvmlite
import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from ..identity import fingerprint
from ..op import Array
from ..simd.emit import INT64, Dtype, builder, emitting_into, llvm_type
from ..simd.formats import HALVES, carrier
from ..simd.memory import Index, Pointer, Span, as_index
from ..simd.vector import Vector

Field = TypeVar("Field")  # Of a record: an int in Python, and a Vector in a routine.
Record = TypeVar("Record", bound=tuple[Any, ...])

# Takes the inputs and then the outputs, as one tuple of flat arrays, and returns a status.
Kernel = Callable[[tuple[Array, ...]], int]


ROUTINE_ARGUMENTS = 6
_compile_lock = threading.Lock()


def target() -> tuple[str, str, str]:
    """The triple, CPU model and features that Numba compiles for."""
    return cpu_target.target_context.codegen().magic_tuple()  # type: ignore[no-any-return]


def register_bytes() -> int:
    features = target()[2].split(",")
    return 64 if "+avx512f" in features else 32 if "+avx" in features else 16


def _array_entry(arrays: tuple[Array, ...]) -> int:
    return body(arrays)  # type: ignore[name-defined, no-any-return]  # noqa: F821


def _integer_entry(a: int, b: int, c: int, d: int, e: int, f: int) -> int:
    return body(a, b, c, d, e, f)  # type: ignore[name-defined, no-any-return]  # noqa: F821


def _compiled(
    jit: Any, entry: Any, typing: Any, formula: Callable[..., object], *key: object
) -> Any:
    # Numba checks only the file of the function that it caches, and its key would pickle a
    # closure differently in each process. So the body is a global, and the name is the key.
    function = FunctionType(entry.__code__, {"body": intrinsic(typing), "__name__": __name__})
    with _compile_lock:
        digest = fingerprint(formula, key, llvmlite.__version__, target())
        function.__qualname__ = f"{formula.__name__}_{digest}"
        return jit(function)


@cache
def _routine(emit: Callable[..., Vector | None], *constants: Hashable) -> Any:
    signature = types.int64(*[types.int64] * ROUTINE_ARGUMENTS)
    taken = len(inspect.signature(emit).parameters) - len(constants)

    def generate(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
        with emitting_into(code):
            result = emit(*constants, *(Vector(value, INT64) for value in arguments[:taken]))
            return arguments[0] if result is None else result.value

    def typing(context: Any, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> Any:
        return signature, generate

    return _compiled(numba.cfunc(signature, cache=True), _integer_entry, typing, emit, constants)


def routine(emit: Callable[..., Vector | None], *constants: Hashable) -> int:
    """The address of code that kernels can `call`, written by `emit(*constants, *int64s)`.

    The constants go into the cache's key, so their reprs or names must spell them out.
    """
    return int(_routine(emit, *constants).address)


def call(address: Vector, *arguments: Index) -> Vector:
    word = llvm_type(INT64)
    signature = ir.FunctionType(word, [word] * ROUTINE_ARGUMENTS)
    padded = [*arguments, *[0] * (ROUTINE_ARGUMENTS - len(arguments))]
    function = builder().inttoptr(address.value, signature.as_pointer())
    return Vector(builder().call(function, [as_index(each).value for each in padded]), INT64)


def read(kind: type[Record], address: Vector, index: Index = 0) -> Record:
    """A NamedTuple of int64s from a table, which is how routines take many arguments."""
    record: Any = kind
    count = len(record._fields)
    fields = Pointer.at(address, INT64) + index * count
    return cast(Record, record._make(fields[position] for position in range(count)))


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

    def generate(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
        spans = []
        values = cgutils.unpack_tuple(code, arguments[0])
        for array_type, value, dtype in zip(arrays, values, dtypes, strict=True):
            array = context.make_array(array_type)(context, code, value)
            spans.append(Span(Pointer(array.data, dtype), Vector(array.nitems, INT64)))
        with emitting_into(code):
            status = emit(spans[: len(input_dtypes)], spans[len(input_dtypes) :])
            return status.astype(INT64).value

    def typing(context: Any, given: Any) -> Any:
        return types.int64(arrays), generate

    jit = numba.njit(types.int64(arrays), cache=True, nogil=True, no_cfunc_wrapper=True)
    kernel: Kernel = _compiled(jit, _array_entry, typing, formula, identity, str(arrays), dtypes)
    if any(dtype in HALVES for dtype in dtypes):
        return lambda given: kernel(tuple(array.view(carrier(array.dtype)) for array in given))
    return kernel
