"""The tensors and options of an op, as its signature's annotations describe them."""

import inspect
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

from .dtypes import FLOATS, INTEGERS
from .errors import OptionError, quoted

Note = TypeVar("Note")

_RELATIONS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}


def _spelled(limit: float | str) -> str:
    if isinstance(limit, int) and abs(limit) >= 2**63:
        return f"{'-' * (limit < 0)}2**{limit.bit_length() - 1}"
    return str(limit)


@dataclass(frozen=True)
class Domain:
    """Bounds on every element of a tensor: numbers, or the names of other tensors.

    NaN is outside any domain, and so is an infinity unless a bound admits it. A tensor of whole
    numbers keeps its own dtype, and takes no part in promotion.
    """

    gt: float | str | None = None
    ge: float | str | None = None
    lt: float | str | None = None
    le: float | str | None = None
    whole: bool = False

    def conditions(self) -> list[tuple[str, float | str]]:
        """(relation, limit) pairs, with comparisons named as in the operator module."""
        stated = [
            (name, limit) for name in _RELATIONS if (limit := getattr(self, name)) is not None
        ]
        if self.gt is None and self.ge is None:
            stated.append(("gt", -math.inf))
        if self.lt is None and self.le is None:
            stated.append(("lt", math.inf))
        return [("whole", 0), *stated] if self.whole else stated

    def __str__(self) -> str:
        bounds = [each for each in self.conditions() if each[0] in _RELATIONS]
        finite = [(name, limit) for name, limit in bounds if limit not in (math.inf, -math.inf)]
        words = [f"{_RELATIONS[name]} {_spelled(limit)}" for name, limit in finite]
        if len(finite) < len(bounds):
            words.insert(0, "finite or -inf" if self.ge == -math.inf else "finite")
        return " and ".join(["whole", *words] if self.whole else words)


@dataclass(frozen=True)
class Dtypes:
    """The dtypes that a tensor may have."""

    names: tuple[str, ...] = FLOATS + INTEGERS


@dataclass(frozen=True)
class Input:
    name: str
    domain: Domain | None
    dtypes: tuple[str, ...]
    required: bool
    default: float | None

    @property
    def whole(self) -> bool:
        return self.domain is not None and self.domain.whole


@dataclass(frozen=True)
class Option:
    """What an option means, and the type that pydantic parses its text as."""

    doc: str
    parsed_as: Any
    default: Any = None

    @cached_property
    def repeats(self) -> bool:
        return get_origin(next(iter(get_args(self.parsed_as)), None)) is tuple

    def parse(self, texts: list[str]) -> Any:
        """Enough for a client to work out shapes. The service makes the strict check."""
        if self.repeats:
            return tuple(text if text.isidentifier() else int(text) for text in texts if text)
        kind = getattr(self.parsed_as, "__origin__", self.parsed_as)
        if kind is bool:
            return bool(("false", "true", "0", "1").index(texts[0].lower()) % 2)
        return kind(texts[0]) if kind in (int, float) else texts[0]


# Options as the query string holds them. Every client makes this, so all parse alike.
Query = dict[str, list[str]]


def dtype_name(value: Any) -> str:
    if str(value).startswith("torch."):
        return str(value).removeprefix("torch.")
    try:
        return str(np.dtype(value).name)
    except (TypeError, ValueError, SyntaxError):
        raise OptionError(f"dtype = {quoted(value)} is not a dtype") from None


def option_text(name: str, option: Option, value: Any) -> list[str]:
    """An empty sequence is one empty string, so that it differs from an option left out."""
    if name == "dtype":
        return [dtype_name(value)]
    if option.repeats and np.iterable(value) and not isinstance(value, str):
        return [str(item) for item in value] or [""]
    return [str(value)]


def _note(annotation: Any, kind: type[Note]) -> Note | None:
    notes = getattr(annotation, "__metadata__", ())
    return next((note for note in notes if isinstance(note, kind)), None)


def as_input(parameter: inspect.Parameter, dtypes: tuple[str, ...] | None) -> Input:
    required = parameter.default is parameter.empty
    dtypes = dtypes or (_note(parameter.annotation, Dtypes) or Dtypes()).names
    domain = _note(parameter.annotation, Domain)
    return Input(parameter.name, domain, dtypes, required, None if required else parameter.default)


def as_option(parameter: inspect.Parameter) -> Option:
    option = _note(parameter.annotation, Option)
    assert option is not None, f"{parameter.name} is not annotated with an Option"
    return option


def expanded(signature: inspect.Signature) -> Iterator[inspect.Parameter]:
    """The parameters, with `**options: Unpack[SomeTypedDict]` spelled out."""
    for parameter in signature.parameters.values():
        if parameter.kind is not parameter.VAR_KEYWORD:
            yield parameter
            continue
        (shared,) = get_args(parameter.annotation)
        for name, hint in get_type_hints(shared, include_extras=True).items():
            keyword = inspect.Parameter(name, parameter.KEYWORD_ONLY, annotation=hint)
            yield keyword.replace(default=as_option(keyword).default)
