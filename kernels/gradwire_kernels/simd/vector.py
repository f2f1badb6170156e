"""The vector type: lanes of one dtype, with NumPy's operators."""

from __future__ import annotations

from collections.abc import Callable
from functools import singledispatch

from llvmlite import ir

from .emit import BOOL, INT32, Dialect, Dtype, builder, dialect, llvm_constant, llvm_type


def _instruction(**by_kind: str) -> Callable[[Vector, Operand], Vector]:
    """An operator that emits the instruction named for the operands' dtype kind."""

    def apply(left: Vector, right: Operand) -> Vector:
        if not isinstance(right, Operand):
            return NotImplemented
        left, right = align(left, right)
        name = by_kind[left.dtype.kind]
        emit = getattr(dialect() if hasattr(Dialect, name) else builder(), name)
        return left.like(emit(left.value, right.value))

    return apply


def _comparison(relation: str) -> Callable[[Vector, Operand], Vector]:
    def apply(left: Vector, right: Operand) -> Vector:
        left, right = align(left, right)
        emit = builder()
        floats = emit.fcmp_unordered if relation == "!=" else emit.fcmp_ordered
        compare = {"f": floats, "i": emit.icmp_signed}.get(left.dtype.kind, emit.icmp_unsigned)
        return Vector(compare(relation, left.value, right.value), BOOL)

    return apply


_add = _instruction(f="fadd", i="add", u="add")
_subtract = _instruction(f="fsub", i="sub", u="sub")
_multiply = _instruction(f="multiply", i="mul", u="mul")


class Vector:
    """A value in a kernel. Python numbers take its dtype; two dtypes never mix unasked.

    A product that is added or subtracted is fused into one rounding. That is decided here and
    not by LLVM, so a formula gives the same bits in every kernel that it is part of.
    """

    def __init__(self, value: ir.Value, dtype: Dtype) -> None:
        self.value = value
        self.dtype = dtype
        self.lanes: int = value.type.count if isinstance(value.type, ir.VectorType) else 1
        self._factors: tuple[Vector, Vector] | None = None

    def like(self, value: ir.Value) -> Vector:
        return Vector(value, self.dtype)

    def full(self, number: float) -> Vector:
        return constant(number, self.dtype, self.lanes)

    def rounded(self) -> Vector:
        """This value as it would be stored: a product is no longer fused."""
        return self.like(self.value)

    def splat(self, lanes: int) -> Vector:
        if lanes == self.lanes:
            return self
        if self.lanes != 1:
            raise TypeError(f"cannot mix {self.lanes} and {lanes} lanes")
        blank = llvm_type(self.dtype, lanes)(ir.Undefined)
        first = builder().insert_element(blank, self.value, llvm_type(INT32)(0))
        return self.like(builder().shuffle_vector(first, blank, llvm_type(INT32, lanes)(None)))

    def lane(self, index: int) -> Vector:
        if self.lanes == 1:
            return self
        return self.like(builder().extract_element(self.value, llvm_type(INT32)(index)))

    def astype(self, dtype: Dtype) -> Vector:
        """Convert each lane; a float must be in range to become an integer."""
        if dtype == self.dtype:
            return self
        if dtype == BOOL:
            return self != 0
        emit, signed = builder(), self.dtype.kind == "i"
        narrows = dtype.itemsize < self.dtype.itemsize
        if self.dtype.kind == dtype.kind == "f":
            convert = emit.fptrunc if narrows else emit.fpext
        elif self.dtype.kind == "f":
            convert = emit.fptosi if dtype.kind == "i" else emit.fptoui
        elif dtype.kind == "f":
            convert = emit.sitofp if signed else emit.uitofp
        else:
            convert = emit.trunc if narrows else emit.sext if signed else emit.zext
        return Vector(convert(self.value, llvm_type(dtype, self.lanes)), dtype)

    def view(self, dtype: Dtype) -> Vector:
        """The same bits as another dtype of the same width."""
        return Vector(builder().bitcast(self.value, llvm_type(dtype, self.lanes)), dtype)

    def __add__(self, other: Operand) -> Vector:
        if self._factors and isinstance(other, Operand):
            return fma(*self._factors, other)
        if isinstance(other, Vector) and other._factors:
            return fma(*other._factors, self)
        return _add(self, other)

    def __sub__(self, other: Operand) -> Vector:
        if self.dtype.kind == "f" and isinstance(other, Operand):
            return self + -other
        return _subtract(self, other)

    def __rsub__(self, other: float) -> Vector:
        return self.full(other) - self

    def __mul__(self, other: Operand) -> Vector:
        product = _multiply(self, other)
        if product is not NotImplemented and self.dtype.kind == "f":
            product._factors = align(self, other)
        return product

    def __rtruediv__(self, other: float) -> Vector:
        return self.full(other) / self

    def __neg__(self) -> Vector:
        if self.dtype.kind != "f":
            return 0 - self
        negated = self.like(dialect().negate(self.value))
        if self._factors:
            negated._factors = (-self._factors[0].rounded(), self._factors[1])
        return negated

    def __abs__(self) -> Vector:
        return self.like(dialect().function("fabs", self.value))

    def __invert__(self) -> Vector:
        return self ^ (1 if self.dtype == BOOL else -1)

    def __bool__(self) -> bool:
        raise TypeError("a Vector has no value until its kernel runs: use `where` or `when`")

    __radd__ = __add__
    __rmul__ = __mul__
    # These two truncate, as in C.
    __truediv__ = _instruction(f="fdiv", i="sdiv")
    __mod__ = _instruction(f="remainder", i="srem")
    __and__ = _instruction(b="and_", i="and_", u="and_")
    __or__ = _instruction(b="or_", i="or_", u="or_")
    __xor__ = _instruction(b="xor", i="xor", u="xor")
    __lshift__ = _instruction(i="shl", u="shl")
    __rshift__ = _instruction(i="ashr", u="lshr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    __eq__ = _comparison("==")  # type: ignore[assignment]
    __ne__ = _comparison("!=")  # type: ignore[assignment]


Operand = Vector | float | int


def constant(number: float, dtype: Dtype, lanes: int = 1) -> Vector:
    return Vector(llvm_constant(number, dtype, lanes), dtype)


def align(left: Operand, right: Operand) -> tuple[Vector, Vector]:
    """Both operands as vectors of one dtype and width."""
    if not isinstance(left, Vector):
        if not isinstance(right, Vector):
            raise TypeError("one operand must be a Vector, to give the dtype")
        return right.full(left), right
    if not isinstance(right, Vector):
        return left, left.full(right)
    if left.dtype != right.dtype:
        raise TypeError(f"cannot mix {left.dtype} and {right.dtype}: convert one with astype")
    lanes = max(left.lanes, right.lanes)
    return left.splat(lanes), right.splat(lanes)


def fma(left: Vector, right: Operand, addend: Operand) -> Vector:
    """left * right + addend, rounded once."""
    left, right = align(left, right)
    left, addend = align(left, addend)
    factor = right.splat(left.lanes)
    return left.like(dialect().function("fma", left.value, factor.value, addend.value))


@singledispatch
def where(mask: Vector, chosen: Operand, otherwise: Operand) -> Vector:
    """Another type of value may register here, and so run the formulas that only select."""
    chosen, otherwise = align(chosen, otherwise)
    lanes = max(mask.lanes, chosen.lanes)
    values = (vector.splat(lanes).value for vector in (chosen, otherwise))
    return chosen.like(builder().select(mask.value, *values))


def at_most(x: Vector, limit: Operand) -> Vector:
    """The smaller of the two; a NaN in x stays."""
    return where(x > limit, limit, x)


def at_least(x: Vector, limit: Operand) -> Vector:
    """The larger of the two; a NaN in x stays."""
    return where(x < limit, limit, x)
