"""The service as any HTTP client sees it."""

import os

import numpy as np
import pytest

from gradwire import arrow
from gradwire.ops import OPS

GAMMA = "/v1/ops/standard_gamma_grad"
JSON = {"Content-Type": "application/json"}
ARROW = {"Content-Type": arrow.MEDIA_TYPE}
BODY = b"".join(arrow.encode({"alpha": np.array([0.5, 2]), "x": np.array(1.0)}))


def assert_problem(reply, status, code, detail):
    assert reply.headers["content-type"] == "application/problem+json"
    problem = reply.json()
    assert (reply.status_code, problem["status"], problem["code"]) == (status, status, code)
    assert detail in problem["detail"]


def test_descriptions_cover_every_op(http):
    listing = http.get("/v1/ops").json()
    assert listing["device"] == os.environ["GRADWIRE_DEVICE"]
    entries = {entry["name"]: entry for entry in listing["ops"]}
    assert set(entries) == set(OPS)
    assert entries["beta_grad"]["outputs"] == ["dalpha", "dbeta"]
    assert entries["dirichlet_grad"]["inputs"][2]["domain"] == "finite and > alpha"
    assert "/openapi.json" in http.get("/docs").text
    assert http.get("/health/live").is_success


def test_arrow_reply_whether_or_not_the_length_is_announced(http, local):
    for content in (BODY, iter([BODY[:100], BODY[100:]])):
        reply = http.post(GAMMA, content=content, headers=ARROW)
        assert reply.headers["content-type"] == arrow.MEDIA_TYPE
        outputs = arrow.decode(np.frombuffer(reply.content, np.uint8))
        np.testing.assert_equal(outputs, {"out": local.standard_gamma_grad([0.5, 2], 1)})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_as_editors_save_it(http, encoding):
    text = '{\r\n  "x": [[0], [0e0]],\r\n  "alpha": 2\r\n}\r\n'
    headers = {"Content-Type": "Application/JSON; charset=utf-8"}
    assert http.post(GAMMA, content=text.encode(encoding), headers=headers).json() == {
        "out": [[0], [0]]
    }


def test_non_finite_json_values_are_strings_both_ways(http):
    body = {"alpha": 1, "log_x": "-Infinity"}
    assert http.post("/v1/ops/log_standard_gamma_grad", json=body).json() == {"out": "Infinity"}
    body = {"dout": [["NaN", 1], [1, 1]], "x": [0.5, 0.5], "alpha": 1}
    reply = http.post("/v1/ops/dirichlet_backward", json=body)
    assert reply.json() == {"out": [["NaN", "NaN"], [0, 0]]}


@pytest.mark.parametrize(
    ("text", "status", "code", "detail"),
    [
        ("", 422, "invalid_argument", "missing tensor 'alpha'"),
        ('{"alpha": [1, 2', 400, "malformed_body", "line 1 column 16"),
        ("[" * 100_000, 400, "malformed_body", "not valid JSON"),
        ("[1, 2]", 400, "malformed_body", "must be a JSON object"),
        ('{"alpha": 1, "y": 1}', 422, "invalid_argument", "missing tensor 'x', unknown tensor 'y'"),
        ('{"alpha": 1, "x": 1, "x": 2}', 422, "invalid_argument", "'x' is given twice"),
        ('{"alpha": 1, "x": 1, "\\ud800\\n": 1}', 422, "invalid_argument", r"'\ud800\n'"),
        ('{"alpha": [[1], [1, 2]], "x": 1}', 422, "invalid_shape", "alpha[1] is not a list of 1"),
        ('{"alpha": [1, [2]], "x": 1}', 422, "invalid_shape", "alpha[1] is a list"),
        ('{"alpha": [1, true], "x": 1}', 422, "invalid_dtype", "alpha[1] must be a number"),
        ('{"alpha": [1, null], "x": 1}', 422, "invalid_dtype", "alpha[1] must be a number"),
        ('{"alpha": "1,5", "x": 1}', 422, "invalid_dtype", "not '1,5'"),
        ('{"alpha": [1, "NaN"], "x": 1}', 422, "invalid_value", "alpha[1] is nan"),
        ('{"alpha": 1, "x": 1e999}', 422, "invalid_value", "x is inf"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_json(http, text, status, code, detail):
    assert_problem(http.post(GAMMA, content=text, headers=JSON), status, code, detail)


def test_bad_requests(http):
    truncated = http.post(GAMMA, content=BODY[:-20], headers=ARROW)
    assert_problem(truncated, 400, "malformed_body", "standard_gamma_grad: the Arrow stream is")
    option = http.post(f"{GAMMA}?seed=1", content=BODY, headers=ARROW)
    assert_problem(option, 422, "invalid_option", "unknown option 'seed'")
    form = http.post(GAMMA, data={"alpha": 1})
    assert_problem(form, 415, "unsupported_media_type", "x-www-form-urlencoded")
    assert_problem(http.post("/v1/ops/beta_grads"), 404, "unknown_op", "did you mean beta_grad?")
    assert_problem(http.get(GAMMA), 405, "method_not_allowed", "GET")
    assert_problem(http.get("/nowhere"), 404, "not_found", "/nowhere")


def test_corrupt_bodies_never_get_a_5xx(http):
    rng = np.random.default_rng(0)
    statuses = set()
    for position in range(len(BODY)):
        body = bytearray(BODY)
        body[position] ^= rng.integers(1, 256)
        statuses.add(http.post(GAMMA, content=bytes(body), headers=ARROW).status_code)
    assert {400, 422} <= statuses <= {200, 400, 413, 422}
