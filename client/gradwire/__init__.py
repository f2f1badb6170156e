"""The Python client of gradwire, a service for exact and fast batched gradients."""

from .batch import Batch, Pending
from .errors import (
    ArgumentError,
    AuthenticationError,
    ConfigurationError,
    DeadlineError,
    DomainError,
    DtypeError,
    GradwireError,
    LimitError,
    MalformedBodyError,
    MediaTypeError,
    OptionError,
    OverloadedError,
    RequestError,
    ServerError,
    ShapeError,
    TransportError,
    UnknownOpError,
)
from .http import AsyncClient, Client
from .ops.arguments import Tensor
from .ops.elementwise import Backward, DoubleBackward, TripleBackward
from .ops.gradients import BetaGrad
from .ops.linalg import Eigen, GemmBackward, Lq, ProductBackward, Slogdet
from .ops.sampling import BetaRsample, GammaRsample

__all__ = [
    "ArgumentError",
    "AsyncClient",
    "AuthenticationError",
    "Backward",
    "Batch",
    "BetaGrad",
    "BetaRsample",
    "Client",
    "ConfigurationError",
    "DeadlineError",
    "DomainError",
    "DoubleBackward",
    "DtypeError",
    "Eigen",
    "GammaRsample",
    "GemmBackward",
    "GradwireError",
    "LimitError",
    "Lq",
    "MalformedBodyError",
    "MediaTypeError",
    "OptionError",
    "OverloadedError",
    "Pending",
    "ProductBackward",
    "RequestError",
    "ServerError",
    "ShapeError",
    "Slogdet",
    "Tensor",
    "TransportError",
    "TripleBackward",
    "UnknownOpError",
]
