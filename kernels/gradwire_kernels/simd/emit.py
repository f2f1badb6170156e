"""The LLVM function under construction, and the LLVM forms of dtypes, constants and intrinsics."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import ml_dtypes
import numpy as np
from llvmlite import ir
from numba.core import cgutils

Dtype = np.dtype[Any]

BOOL: Dtype = np.dtype(np.bool_)
UINT8: Dtype = np.dtype(np.uint8)
UINT16: Dtype = np.dtype(np.uint16)
UINT32: Dtype = np.dtype(np.uint32)
UINT64: Dtype = np.dtype(np.uint64)
INT32: Dtype = np.dtype(np.int32)
INT64: Dtype = np.dtype(np.int64)
FLOAT16: Dtype = np.dtype(np.float16)
BFLOAT16: Dtype = np.dtype(ml_dtypes.bfloat16)
FLOAT32: Dtype = np.dtype(np.float32)
FLOAT64: Dtype = np.dtype(np.float64)

Value = TypeVar("Value")


class Dialect:
    """The float operations that a compiler other than LLVM's own may want spelled differently."""

    # Without instructions for that, LLVM's conversion would need a runtime library.
    converts_float16 = False

    def negate(self, x: ir.Value) -> ir.Value:
        return builder().fneg(x)

    def multiply(self, x: ir.Value, y: ir.Value) -> ir.Value:
        return builder().fmul(x, y)

    def remainder(self, x: ir.Value, y: ir.Value) -> ir.Value:
        return builder().frem(x, y)

    def function(self, name: str, *arguments: ir.Value) -> ir.Value:
        """One of C's math functions."""
        return call_intrinsic(name, *arguments)


LLVM = Dialect()
_target: ContextVar[tuple[ir.IRBuilder, Dialect]] = ContextVar("target")


@contextmanager
def setting(variable: ContextVar[Value], value: Value) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def emitting_into(target: ir.IRBuilder, spelling: Dialect = LLVM) -> AbstractContextManager[None]:
    return setting(_target, (target, spelling))


def builder() -> ir.IRBuilder:
    return _target.get()[0]


def dialect() -> Dialect:
    return _target.get()[1]


def llvm_type(dtype: Dtype, lanes: int = 1) -> ir.Type:
    """One lane is a plain scalar, which is what indices and GPU threads use."""
    if dtype.kind == "f":
        element = {4: ir.FloatType(), 8: ir.DoubleType()}[dtype.itemsize]
    else:
        element = ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)
    return element if lanes == 1 else ir.VectorType(element, lanes)


def llvm_constant(number: float, dtype: Dtype, lanes: int) -> ir.Value:
    scalar = llvm_type(dtype)(float(number) if dtype.kind == "f" else int(number))
    if lanes == 1:
        return scalar
    # llvmlite would spell out every lane, and the text's length is much of the compile time.
    vector = ir.FormattedConstant(llvm_type(dtype, lanes), "")
    vector.constant = f"splat ({scalar})"
    return vector


def call_external(name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder().call(
        cgutils.get_or_insert_function(builder().module, signature, name), arguments
    )


def type_suffix(kind: ir.Type) -> str:
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{kind.element.intrinsic_name}"
    return str(kind.intrinsic_name)


def call_intrinsic(name: str, *arguments: ir.Value) -> ir.Value:
    """Call an LLVM intrinsic that returns the type of its first argument."""
    result = arguments[0].type
    return call_external(f"llvm.{name}.{type_suffix(result)}", result, *arguments)
