"""A value in a traced function. It has a dtype and a shape, but no elements yet."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ..dtypes import Dtype
from ..errors import ProgramError, ShapeError
from ..shapes import Shape

if TYPE_CHECKING:
    from .graph import Graph, Node

_UFUNC_NAMES = {"power": "pow", "absolute": "abs", "expit": "sigmoid", "gammaln": "lgamma"}
_UFUNC_NAMES |= {"bitwise_and": "logical_and", "bitwise_or": "logical_or", "psi": "digamma"}


def _method(name: str, reflected: bool = False) -> Callable[..., Tracer]:
    """The function of this name in gradwire.trace, which itself imports this module."""

    def method(self: Tracer, *others: Any, **options: Any) -> Tracer:
        operands = (*others, self) if reflected else (self, *others)
        # np.sum and its like call these methods, with out=None and dtype=None.
        options = {key: value for key, value in options.items() if value is not None}
        return getattr(import_module("gradwire.trace"), name)(*operands, **options)  # type: ignore[no-any-return]

    return method


class Tracer:
    def __init__(self, graph: Graph, node: Node, dtype: Dtype, shape: Shape) -> None:
        self.graph, self.node, self.dtype, self.shape = graph, node, dtype, shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Tracer:
        return self.transpose()

    @property
    def mT(self) -> Tracer:
        return self.swapaxes(-1, -2)

    def reshape(self, *shape: Any) -> Tracer:
        return _method("reshape")(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Tracer:
        return _method("transpose")(self, axes[0] if len(axes) == 1 else axes or None)

    def ravel(self) -> Tracer:
        return self.reshape(self.size)

    def __len__(self) -> int:
        if not self.shape:
            raise ShapeError("a traced scalar has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tracer]:
        return (self[position] for position in range(len(self)))

    def __repr__(self) -> str:
        return f"Tracer({self.dtype}, {self.shape})"

    def __pos__(self) -> Tracer:
        return self

    def _no_value(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise ProgramError(
            "a traced value has no elements yet, so Python cannot branch or loop on it, or "
            "convert it; use gradwire.trace.where, stack and the other functions there"
        )

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise ProgramError("a traced value cannot be changed; use where, stack or concatenate")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        trace, name = import_module("gradwire.trace"), _UFUNC_NAMES.get(ufunc.__name__)
        function = getattr(trace, name or ufunc.__name__, None)
        if function is None or method != "__call__" or keywords:
            raise ProgramError(f"numpy.{ufunc.__name__} cannot be traced; use gradwire.trace")
        return function(*inputs)

    __bool__ = __float__ = __int__ = __index__ = __array__ = item = _no_value
    __hash__ = object.__hash__
    astype, swapaxes = _method("astype"), _method("swapaxes")
    sum, mean, max, min = map(_method, ("sum", "mean", "max", "min"))
    __getitem__, __invert__ = _method("index"), _method("logical_not")
    __neg__, __abs__ = _method("negative"), _method("abs")
    __add__, __radd__ = _method("add"), _method("add", True)
    __sub__, __rsub__ = _method("subtract"), _method("subtract", True)
    __mul__, __rmul__ = _method("multiply"), _method("multiply", True)
    __truediv__, __rtruediv__ = _method("divide"), _method("divide", True)
    __floordiv__, __rfloordiv__ = _method("floor_divide"), _method("floor_divide", True)
    __mod__, __rmod__ = _method("remainder"), _method("remainder", True)
    __pow__, __rpow__ = _method("pow"), _method("pow", True)
    __matmul__, __rmatmul__ = _method("matmul"), _method("matmul", True)
    __and__, __rand__ = _method("logical_and"), _method("logical_and", True)
    __or__, __ror__ = _method("logical_or"), _method("logical_or", True)
    __xor__, __rxor__ = _method("logical_xor"), _method("logical_xor", True)
    __lt__, __gt__ = _method("less"), _method("greater")
    __le__, __ge__ = _method("less_equal"), _method("greater_equal")
    __eq__, __ne__ = _method("equal"), _method("not_equal")  # type: ignore[assignment]
