"""Binary ops, each with its backward passes to third order."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, SupportsIndex, TypeVar

import numpy as np
from annotated_types import Ge, MinLen

from ..declaration import Completion, op
from ..dtypes import ALL_FLOATS, COMPLEX
from ..errors import DomainError
from ..parameters import Option
from ..shapes import binary
from ..tensors import Array, element
from .arguments import Tensor

Orders = TypeVar("Orders", bound=tuple[Any, ...])

Axis = Annotated[
    SupportsIndex | None,
    Option("Aligns the operand of lower rank at this axis of the other.", Annotated[int, Ge(0)]),
]


# An output that `want` leaves out is None. These types do not say so, which would put a check
# for None on every call that wants them all.
class Backward(NamedTuple):
    dx: Array
    dy: Array


class DoubleBackward(NamedTuple):
    ddout: Array
    dx: Array
    dy: Array


class TripleBackward(NamedTuple):
    d_dout: Array
    d_x: Array
    d_y: Array
    d_ddx: Array
    d_ddy: Array


def _wanting(*outputs: str) -> Option:
    name: Any = Literal[outputs]
    names = Annotated[tuple[name, ...], MinLen(1)]
    return Option("The outputs to compute, if not all. The others are None.", names)


_Want = Annotated[Sequence[str] | None, _wanting(*Backward._fields)]
_WantDouble = Annotated[Sequence[str] | None, _wanting(*DoubleBackward._fields)]
_WantTriple = Annotated[Sequence[str] | None, _wanting(*TripleBackward._fields)]

_OPERANDS = {"x": [[1.0, 2.0], [3.0, 4.0]], "y": [2.0, 0.5]}
_FIRST = {"dout": [[1.0, 1.0], [1.0, -1.0]], **_OPERANDS}
_SECOND = {**_FIRST, "ddy": [1.0, 2.0]}
_THIRD = {**_SECOND, "d_ddout": [[1.0, 0.0], [2.0, 1.0]], "d_dy": [1.0, -1.0]}


@op(shapes=binary, example=_OPERANDS)
def _forward(self: Any, x: Tensor, y: Tensor, *, axis: Axis = None) -> Array:
    """{doc}"""


@op(shapes=binary, example=_FIRST)
def _backward(
    self: Any, dout: Tensor, x: Tensor, y: Tensor, *, axis: Axis = None, want: _Want = None
) -> Backward:
    """The vector-Jacobian product of `{name}`, with the cotangent dout."""


@op(shapes=binary, example=_SECOND)
def _double_backward(
    self: Any,
    dout: Tensor,
    x: Tensor,
    y: Tensor,
    ddx: Tensor | None = None,
    ddy: Tensor | None = None,
    *,
    axis: Axis = None,
    want: _WantDouble = None,
) -> DoubleBackward:
    """The vector-Jacobian product of `{name}_backward`. An omitted cotangent is zero."""


@op(shapes=binary, example=_THIRD)
def _triple_backward(
    self: Any,
    dout: Tensor,
    x: Tensor,
    y: Tensor,
    ddx: Tensor | None = None,
    ddy: Tensor | None = None,
    d_ddout: Tensor | None = None,
    d_dx: Tensor | None = None,
    d_dy: Tensor | None = None,
    *,
    axis: Axis = None,
    want: _WantTriple = None,
) -> TripleBackward:
    """The vector-Jacobian product of `{name}_double_backward`. An omitted cotangent is zero."""


_ORDERS = (_forward, _backward, _double_backward, _triple_backward)
_REAL = (*ALL_FLOATS, "int32", "int64")
_NUMBERS = _REAL + COMPLEX


def _family(
    orders: Orders,
    name: str,
    doc: str,
    dtypes: tuple[str, ...] = _REAL,
    fractional_from: int = len(_ORDERS),
    check: Completion | None = None,
) -> Orders:
    """From the order `fractional_from` on, integers give float results."""
    family = (
        template.variant(
            name + template.name.removeprefix("_forward"),
            template.doc.format(name=name, doc=doc),
            dtypes,
            dtype="float64" if order >= fractional_from else None,
            complete=check,
        )
        for order, template in enumerate(orders)
    )
    return tuple(family)  # type: ignore[return-value]


def _in_integers(comparison: np.ufunc, fault: str) -> Completion:
    """Refuses a call on integers alone in which `comparison(y, 0)` holds anywhere."""

    def check(tensors: dict[str, Array], options: dict[str, Any]) -> None:
        if "y" in tensors and all(tensor.dtype.kind == "i" for tensor in tensors.values()):
            faults = comparison(tensors["y"], 0)
            if faults.any():
                index = np.unravel_index(int(faults.argmax()), faults.shape)
                raise DomainError(f"{fault}: {element('y', index)} is {tensors['y'][index]}")

    return check


class ElementwiseOps:
    add, add_backward, add_double_backward, add_triple_backward = _family(
        _ORDERS, "add", "x + y.", _NUMBERS
    )
    subtract, subtract_backward, subtract_double_backward, subtract_triple_backward = _family(
        _ORDERS, "subtract", "x - y.", _NUMBERS
    )
    multiply, multiply_backward, multiply_double_backward, multiply_triple_backward = _family(
        _ORDERS, "multiply", "x * y.", ("bool", *_NUMBERS)
    )
    divide, divide_backward, divide_double_backward, divide_triple_backward = _family(
        _ORDERS, "divide", "x / y.", _NUMBERS, 0
    )
    pow, pow_backward, pow_double_backward, pow_triple_backward = _family(
        _ORDERS,
        "pow",
        "x ** y.",
        _NUMBERS,
        1,
        _in_integers(np.less, "an integer has no negative integer power"),
    )
    maximum, maximum_backward, maximum_double_backward, maximum_triple_backward = _family(
        _ORDERS, "maximum", "The larger of x and y, or NaN if either is NaN.", fractional_from=1
    )
    minimum, minimum_backward, minimum_double_backward, minimum_triple_backward = _family(
        _ORDERS, "minimum", "The smaller of x and y, or NaN if either is NaN.", fractional_from=1
    )
    fmax, fmax_backward, fmax_double_backward, fmax_triple_backward = _family(
        _ORDERS, "fmax", "The larger of x and y, ignoring a NaN."
    )
    fmin, fmin_backward, fmin_double_backward, fmin_triple_backward = _family(
        _ORDERS, "fmin", "The smaller of x and y, ignoring a NaN."
    )
    heaviside, heaviside_backward, heaviside_double_backward, heaviside_triple_backward = _family(
        _ORDERS, "heaviside", "0 where x < 0, y where x == 0, and 1 where x > 0.", fractional_from=0
    )
    remainder, remainder_backward, remainder_double_backward, remainder_triple_backward = _family(
        _ORDERS,
        "remainder",
        "x - floor(x / y) * y, which has the sign of y.",
        check=_in_integers(np.equal, "an integer has no remainder by zero"),
    )
    copysign, copysign_backward, copysign_double_backward, copysign_triple_backward = _family(
        _ORDERS, "copysign", "The size of x with the sign of y.", fractional_from=0
    )
