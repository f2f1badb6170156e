"""The forms that a request's body may take. A reply has the form of its request."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from gradwire import MediaTypeError, arrow
from gradwire.errors import quoted
from gradwire.tensors import Array

from . import json_form
from .settings import ServiceSettings


@dataclass(frozen=True)
class Form:
    media_type: str
    decode: Callable[[Array], dict[str, Array]]
    encode: Callable[[Mapping[str, Array]], list[memoryview]]
    max_body_bytes: int
    max_output_bytes: float = math.inf


class Forms:
    def __init__(self, settings: ServiceSettings) -> None:
        most, most_json = settings.max_body_bytes, settings.max_json_bytes
        forms = [
            Form(arrow.MEDIA_TYPE, partial(arrow.decode, most_bytes=most), arrow.encode, most),
            Form(json_form.MEDIA_TYPE, json_form.decode, json_form.encode, most_json, most_json),
        ]
        self._by_media_type = {form.media_type: form for form in forms}

    def for_content_type(self, content_type: str) -> Form:
        form = self._by_media_type.get(content_type.partition(";")[0].strip().lower())
        if form is None:
            known = " or ".join(self._by_media_type)
            raise MediaTypeError(f"Content-Type is {quoted(content_type)}; it must be {known}")
        return form
