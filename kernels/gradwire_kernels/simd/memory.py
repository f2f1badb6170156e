"""Memory as a kernel sees it: arrays, stack buffers, constant tables and variables."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numpy.typing import NDArray

from .emit import BOOL, INT32, INT64, UINT8, Dtype, builder, call_external, llvm_type, type_suffix
from .formats import FORMATS, HALVES, carrier
from .lanes import from_lanes
from .vector import Vector, constant

CACHE_LINE = 64

Index = Vector | int


def as_index(index: Index) -> Vector:
    return index.astype(INT64) if isinstance(index, Vector) else constant(index, INT64)


@dataclass(frozen=True)
class Pointer:
    """The address of consecutive elements. Nothing here checks bounds.

    Half-precision elements load as float32, and are rounded when stored.
    """

    address: ir.Value
    dtype: Dtype

    @staticmethod
    def at(address: Vector, dtype: Dtype) -> Pointer:
        return Pointer(builder().inttoptr(address.value, llvm_type(UINT8).as_pointer()), dtype)

    def as_integer(self) -> Vector:
        return Vector(builder().ptrtoint(self.address, llvm_type(INT64)), INT64)

    @property
    def _stored(self) -> Dtype:
        return UINT8 if self.dtype == BOOL else carrier(self.dtype)

    def _as(self, lanes: int) -> ir.Value:
        return builder().bitcast(self.address, llvm_type(self._stored, lanes).as_pointer())

    def __add__(self, offset: Index) -> Pointer:
        return Pointer(builder().gep(self._as(1), [as_index(offset).value]), self.dtype)

    def load(self, lanes: int = 1) -> Vector:
        value = builder().load(self._as(lanes), align=self.dtype.itemsize)
        return self._decode(Vector(value, self._stored))

    def load_where(self, mask: Vector) -> Vector:
        """Reads no memory where the mask is off; those lanes are zero."""
        kind = llvm_type(self._stored, mask.lanes)
        arguments = self._as(mask.lanes), mask.value, kind(None)
        value = call_external(f"llvm.masked.load.{type_suffix(kind)}.p0", kind, *arguments)
        return self._decode(Vector(value, self._stored))

    def store_where(self, mask: Vector, vector: Vector) -> None:
        stored = self._encode(vector).value
        name = f"llvm.masked.store.{type_suffix(stored.type)}.p0"
        call_external(name, ir.VoidType(), stored, self._as(mask.lanes), mask.value)

    def _decode(self, stored: Vector) -> Vector:
        if self.dtype in HALVES:
            return FORMATS[self.dtype].decode(stored)
        return stored.astype(self.dtype)

    def _encode(self, vector: Vector) -> Vector:
        if self.dtype in HALVES:
            return FORMATS[self.dtype].encode(vector)
        return vector.astype(self.dtype).astype(self._stored)

    def store(self, vector: Vector) -> None:
        stored = self._encode(vector)
        builder().store(stored.value, self._as(vector.lanes), align=self.dtype.itemsize)

    def __getitem__(self, index: Index) -> Vector:
        return (self + index).load()

    def __setitem__(self, index: Index, vector: Vector) -> None:
        (self + index).store(vector)

    # Lane by lane: as fast as the gather and scatter instructions, on CPUs that have them.
    def gather(self, indices: Pointer, lanes: int) -> Vector:
        raw = Pointer(self.address, self._stored)
        return self._decode(from_lanes([raw[indices[lane]] for lane in range(lanes)]))

    def scatter(self, indices: Pointer, vector: Vector) -> None:
        raw, stored = Pointer(self.address, self._stored), self._encode(vector)
        for lane in range(vector.lanes):
            raw[indices[lane]] = stored.lane(lane)

    def prefetch(self, count: int) -> None:
        """Start to bring this many elements into the cache. The address need not be valid."""
        for_reading, every_level, data = map(llvm_type(INT32), (0, 3, 1))
        for offset in range(0, count * self.dtype.itemsize, CACHE_LINE):
            line = (Pointer(self.address, UINT8) + offset).address
            call_external("llvm.prefetch.p0", ir.VoidType(), line, for_reading, every_level, data)

    def update_atomically(self, operation: str, value: Vector, order: str = "monotonic") -> Vector:
        """Applies LLVM's "add", "min" or the like to one integer. Returns what it was before."""
        operand = value.astype(self.dtype).value
        return Vector(builder().atomic_rmw(operation, self._as(1), operand, order), self.dtype)

    def if_else(self, condition: Vector, otherwise: Pointer) -> Pointer:
        return Pointer(builder().select(condition.value, self._as(1), otherwise._as(1)), self.dtype)


@dataclass(frozen=True)
class Span:
    """A one-dimensional, contiguous array that was passed to the kernel."""

    data: Pointer
    size: Vector


def stack_buffer(dtype: Dtype, size: int) -> Pointer:
    slot = cgutils.alloca_once(builder(), llvm_type(UINT8), size=size * dtype.itemsize)
    slot.align = CACHE_LINE
    return Pointer(slot, dtype)


def table(values: NDArray[Any]) -> Pointer:
    """Constants stored in the kernel's own code."""
    data = values.tobytes()
    name = f"table_{hashlib.sha256(data).hexdigest()[:16]}"
    module = builder().module
    if name not in module.globals:
        stored = cgutils.global_constant(module, name, cgutils.make_bytearray(data))
        stored.align = CACHE_LINE
    return Pointer(module.globals[name], values.dtype)


class Variable:
    """A value that may change inside a loop or a branch. LLVM keeps it in registers."""

    def __init__(self, initial: Vector) -> None:
        self._like = initial
        self._slot = cgutils.alloca_once(builder(), initial.value.type)
        self.set(initial)

    def get(self) -> Vector:
        return self._like.like(builder().load(self._slot))

    def set(self, vector: Vector) -> None:
        builder().store(vector.splat(self._like.lanes).value, self._slot)
