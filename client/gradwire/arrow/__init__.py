"""Tensors as an Arrow stream: one row, with a `struct{<dtype>: list, shape: list}` per tensor."""

from .decode import decode
from .encode import encode, slices

MEDIA_TYPE = "application/vnd.apache.arrow.stream"

__all__ = ["MEDIA_TYPE", "decode", "encode", "slices"]
