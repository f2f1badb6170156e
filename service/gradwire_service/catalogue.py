"""Describes the declared ops: as `GET /v1/ops` lists them, and as OpenAPI paths."""

import inspect
from typing import Any

from gradwire import arrow
from gradwire.declaration import Op

from . import json_form
from .transport import PROBLEM_MEDIA_TYPE
from .validation import options_model

_TENSOR = {"$ref": "#/components/schemas/Tensor"}
_ARROW_BODY = {"schema": {"type": "string", "format": "binary"}}

COMPONENTS = {
    "securitySchemes": {"apiKey": {"type": "http", "scheme": "bearer"}},
    "schemas": {
        "Tensor": {
            "description": "A number or a rectangular nest of lists. Only results are boolean.",
            "anyOf": [
                {"type": ["number", "boolean"]},
                {"type": "string", "enum": list(json_form.NON_FINITE)},
                {"type": "array", "items": _TENSOR},
            ],
        },
        "Problem": {
            "type": "object",
            "required": ["title", "status", "code", "detail"],
            "properties": {
                "title": {"type": "string"},
                "status": {"type": "integer"},
                "code": {"type": "string", "description": "Stable; for programs to branch on."},
                "detail": {"type": "string"},
            },
        },
    },
}


def describe(op: Op[..., Any]) -> dict[str, Any]:
    return {
        "name": op.name,
        "description": op.doc,
        "inputs": [
            {
                "name": name,
                "dtypes": tensor.dtypes,
                "domain": str(tensor.domain or "any"),
                "required": tensor.required,
                "default": tensor.default,
            }
            for name, tensor in op.inputs.items()
        ],
        "shapes": inspect.getdoc(op.shapes),
        "options": options_model(op).model_json_schema()["properties"],
        "outputs": op.outputs,
        "example": op.example,
    }


def _content(members: dict[str, Any], required: list[str], **json_extras: Any) -> dict[str, Any]:
    schema = {
        "type": "object",
        "properties": members,
        "required": required,
        "additionalProperties": False,
    }
    return {json_form.MEDIA_TYPE: {"schema": schema, **json_extras}, arrow.MEDIA_TYPE: _ARROW_BODY}


def openapi_path(op: Op[..., Any]) -> dict[str, Any]:
    entry = describe(op)
    summary, _, details = op.doc.partition("\n\n")
    inputs = {
        i["name"]: {**_TENSOR, "description": f"Domain: {i['domain']}."} for i in entry["inputs"]
    }
    required = [name for name, tensor in op.inputs.items() if tensor.required]
    outputs = dict.fromkeys(op.outputs, _TENSOR)
    failure = {PROBLEM_MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    operation = {
        "operationId": op.name,
        "tags": ["ops"],
        "summary": summary,
        "description": f"{details}\n\n{entry['shapes']}".strip(),
        "security": [{}, {"apiKey": []}],
        "parameters": [
            {"name": name, "in": "query", "schema": schema}
            for name, schema in entry["options"].items()
        ],
        "requestBody": {
            "required": bool(required),
            "content": _content(inputs, required, example=op.example)
            | {arrow.FILE_MEDIA_TYPE: _ARROW_BODY},
        },
        "responses": {
            "200": {
                "description": "The outputs, by name.",
                "content": _content(outputs, [] if "want" in op.options else list(outputs)),
            },
            "default": {"description": "What went wrong.", "content": failure},
        },
    }
    return {"post": operation}
