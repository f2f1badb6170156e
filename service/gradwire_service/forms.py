"""The forms that a request's body may take. A reply has the form of its request."""

import math
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass

from gradwire import MediaTypeError, arrow
from gradwire.errors import quoted
from gradwire.tensors import Array

from . import json_form
from .settings import ServiceSettings


@dataclass(frozen=True)
class Form:
    media_type: str
    decode: Callable[[Array, Container[str]], dict[str, Array]]
    encode: Callable[[Mapping[str, Array]], list[memoryview]]
    max_body_bytes: int
    max_output_bytes: float = math.inf


class Forms:
    def __init__(self, settings: ServiceSettings) -> None:
        most, most_json = settings.max_body_bytes, settings.max_json_bytes
        forms = [
            Form(arrow.MEDIA_TYPE, lambda body, _: arrow.decode(body, most), arrow.encode, most),
            Form(json_form.MEDIA_TYPE, json_form.decode, json_form.encode, most_json, most_json),
        ]
        self._by_media_type = {form.media_type: form for form in forms}

    def for_content_type(self, content_type: str) -> Form:
        """With no Content-Type, as when a sampler is called with no body, the form is JSON."""
        media_type = content_type.partition(";")[0].strip().lower()
        form = self._by_media_type.get(media_type or json_form.MEDIA_TYPE)
        if form is None:
            known = " or ".join(self._by_media_type)
            raise MediaTypeError(f"Content-Type is {quoted(content_type)}; it must be {known}")
        return form
