"""Tensors as Arrow. They are written in tensor form, and read in that or in table form."""

from .decode import decode, decode_familiar
from .encode import encode, slices

MEDIA_TYPE = "application/vnd.apache.arrow.stream"
FILE_MEDIA_TYPE = "application/vnd.apache.arrow.file"

__all__ = ["FILE_MEDIA_TYPE", "MEDIA_TYPE", "decode", "decode_familiar", "encode", "slices"]
