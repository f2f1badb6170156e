"""One declaration per op: an annotated signature and a docstring.

The clients' methods, the service's validation, the kernels' domain checks, the OpenAPI entry
and the reference page are all made from it.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from .errors import ArgumentError, GradwireError, OptionError, quoted
from .shapes import ShapeRule, broadcast
from .tensors import FLOATS, INTEGERS, Array, as_arrays

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_RELATIONS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}


@dataclass(frozen=True)
class Domain:
    """Bounds on every element of a tensor: numbers, or the names of other tensors.

    NaN is outside any domain, and so is an infinity unless a bound admits it.
    """

    gt: float | str | None = None
    ge: float | str | None = None
    lt: float | str | None = None
    le: float | str | None = None

    def conditions(self) -> list[tuple[str, float | str]]:
        """(relation, limit) pairs, with relations named as in the operator module."""
        stated = [(name, limit) for name, limit in vars(self).items() if limit is not None]
        if self.gt is None and self.ge is None:
            stated.append(("gt", -math.inf))
        if self.lt is None and self.le is None:
            stated.append(("lt", math.inf))
        return stated

    def __str__(self) -> str:
        conditions = self.conditions()
        bounds = [(name, limit) for name, limit in conditions if limit not in (math.inf, -math.inf)]
        words = [f"{_RELATIONS[name]} {limit}" for name, limit in bounds]
        if len(bounds) < len(conditions):
            words.insert(0, "finite or -inf" if self.ge == -math.inf else "finite")
        return " and ".join(words)


@dataclass(frozen=True)
class Input:
    name: str
    domain: Domain | None
    dtypes: tuple[str, ...] = FLOATS + INTEGERS


class BlockingCaller:
    """A client whose ops return their results."""

    def _call(self, op: Op[..., Any], tensors: dict[str, Array], options: dict[str, Any]) -> Any:
        raise NotImplementedError


class AsyncCaller:
    """A client whose ops are coroutines."""

    async def _call(
        self, op: Op[..., Any], tensors: dict[str, Array], options: dict[str, Any]
    ) -> Any:
        raise NotImplementedError


class Op(Generic[Parameters, Result]):
    """A declared op. As a class attribute it is a typed method, sync or async as its owner is."""

    def __init__(
        self,
        declared: Callable[Concatenate[Any, Parameters], Result],
        shapes: ShapeRule,
        example: Mapping[str, Any],
    ) -> None:
        self.name = declared.__name__
        self.doc = inspect.getdoc(declared) or ""
        self.shapes = shapes
        self.example = example
        signature = inspect.signature(declared)
        _, *parameters = signature.parameters.values()
        self.options = {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}
        self.inputs = {p.name: _input(p) for p in parameters if p.name not in self.options}
        self._result_type = signature.return_annotation
        self.outputs: tuple[str, ...] = getattr(self._result_type, "_fields", ("out",))

        @functools.wraps(declared)
        def blocking(client: BlockingCaller, /, *arguments: Any, **keywords: Any) -> Any:
            try:
                return client._call(self, *self._bind(arguments, keywords))
            except GradwireError as error:
                raise self.named_in(error) from error.__cause__

        @functools.wraps(declared)
        async def asynchronous(client: AsyncCaller, /, *arguments: Any, **keywords: Any) -> Any:
            try:
                return await client._call(self, *self._bind(arguments, keywords))
            except GradwireError as error:
                raise self.named_in(error) from error.__cause__

        self._blocking, self._asynchronous = blocking, asynchronous

    @overload
    def __get__(self, client: None, owner: type) -> Op[Parameters, Result]: ...
    @overload
    def __get__(self, client: BlockingCaller, owner: type) -> Callable[Parameters, Result]: ...
    @overload
    def __get__(
        self, client: AsyncCaller, owner: type
    ) -> Callable[Parameters, Coroutine[Any, Any, Result]]: ...
    def __get__(self, client: object, owner: type) -> Any:
        if client is None:
            return self
        is_async = isinstance(client, AsyncCaller)
        return MethodType(self._asynchronous if is_async else self._blocking, client)

    def _bind(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[dict[str, Array], dict[str, Any]]:
        """Sort a call's arguments into tensors and options. The service checks the rest."""
        if len(arguments) > len(self.inputs):
            expected = ", ".join(self.inputs)
            raise ArgumentError(f"takes the tensors {expected}, but got {len(arguments)}")
        tensors, options = dict(zip(self.inputs, arguments, strict=False)), {}
        for name, value in keywords.items():
            if name in tensors:
                raise ArgumentError(f"{name} is given twice")
            if name in self.inputs:
                tensors[name] = value
            elif name in self.options:
                options[name] = value
            else:
                known = ", ".join([*self.inputs, *self.options])
                raise OptionError(f"unknown argument {quoted(name)}; expected one of: {known}")
        return as_arrays(tensors), options

    def result(self, outputs: Sequence[Array]) -> Any:
        """One output bare, several as the declared NamedTuple."""
        return outputs[0] if len(outputs) == 1 else self._result_type(*outputs)

    def named_in(self, error: GradwireError) -> GradwireError:
        """The error, with its message starting with this op's name."""
        if not str(error).startswith(f"{self.name}: "):
            error.args = (f"{self.name}: {error}",)
        return error


def _input(parameter: inspect.Parameter) -> Input:
    notes = getattr(parameter.annotation, "__metadata__", ())
    return Input(parameter.name, next((n for n in notes if isinstance(n, Domain)), None))


def op(
    *, example: Mapping[str, Any], shapes: ShapeRule = broadcast
) -> Callable[[Callable[Concatenate[Any, Parameters], Result]], Op[Parameters, Result]]:
    """Declare an op. Parameters before `*` are tensors; those after it are options."""
    return lambda declared: Op(declared, shapes, example)
