"""The kinds of tensor that ops take."""

from typing import Annotated, Any, Protocol, TypeAlias

from ..parameters import Domain


class _ArrayLike(Protocol):
    def __array__(self) -> Any: ...


class _Nested(Protocol):
    """A list or tuple. Unlike Sequence, this leaves out str, whose `in` takes only str."""

    def __len__(self) -> int: ...
    def __contains__(self, item: object, /) -> bool: ...
    def __getitem__(self, index: int, /) -> "Tensor": ...


Tensor: TypeAlias = _ArrayLike | complex | _Nested
Positive: TypeAlias = Annotated[Tensor, Domain(gt=0)]
NonNegative: TypeAlias = Annotated[Tensor, Domain(ge=0)]
UnitInterval: TypeAlias = Annotated[Tensor, Domain(ge=0, le=1)]
