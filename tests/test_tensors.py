"""What callers may pass as a tensor, and what they are told when it is wrong."""

import numpy as np
import pytest

import gradwire
from gradwire import ArgumentError, DomainError, DtypeError, LimitError, OptionError, ShapeError

GRID = np.random.default_rng(0).uniform(0.1, 20, (6, 10))


def unaligned(array):
    raw = np.empty(array.nbytes + 1, np.uint8)[1:]
    raw[:] = array.view(np.uint8).ravel()
    return raw.view(array.dtype).reshape(array.shape)


@pytest.mark.parametrize(
    "recast",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        np.ma.masked_array,
        unaligned,
        lambda a: a.astype(">f8"),
        lambda a: a.astype(object),
        lambda a: a[::-1].copy()[::-1],
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        lambda a: np.frombuffer(a.tobytes()).reshape(a.shape),
    ],
)
def test_any_layout_gives_the_same_result(gw, local, recast):
    expected = local.standard_gamma_grad(GRID, GRID + 1)
    result = gw.standard_gamma_grad(recast(GRID), recast(GRID + 1))
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    ("alpha", "x", "dtype"),
    [
        (2, 3, "float64"),
        (10**30, 3.0, "float64"),
        (2.5, np.float32([3]), "float32"),
        (2, np.float16(3), "float16"),
        (np.float64(2), np.float32([3]), "float64"),
        ([2.0], np.float32([3]), "float64"),
        (np.float16([2]), np.float32([3]), "float32"),
        (np.int8([2]), np.float32([3]), "float64"),
        (np.uint64([2]), 3, "float64"),
    ],
)
def test_promotion(gw, alpha, x, dtype):
    result = gw.standard_gamma_grad(alpha, x)
    assert type(result) is np.ndarray
    assert (result.dtype, result.shape) == (dtype, np.broadcast(alpha, x).shape)


def test_random_broadcasts_match_expanded_inputs(local):
    rng = np.random.default_rng(1)
    for _ in range(40):
        shape = rng.choice([1, 2, 3, 7, 150], rng.integers(5), p=[0.1, 0.2, 0.2, 0.2, 0.3])
        shape = shape[shape.cumprod() < 500_000]
        own = [np.where(rng.random(len(shape)) < 0.4, 1, shape)[rng.integers(2) :] for _ in "abx"]
        inputs = [rng.uniform(0.05, 0.95, each) for each in own]
        expanded = [array.copy() for array in np.broadcast_arrays(*inputs)]
        np.testing.assert_equal(local.beta_grad(*inputs), local.beta_grad(*expanded))


def test_a_held_result_is_never_reused(gw):
    alpha = np.full(100_000, 2.0)
    held = gw.standard_gamma_grad(alpha, 1.0)[::2]
    before = held.copy()
    for x in range(2, 6):
        gw.standard_gamma_grad(alpha, x)
    np.testing.assert_array_equal(held, before)


@pytest.mark.parametrize(
    ("arguments", "keywords", "error", "message"),
    [
        (([1, 2], [1, 2, 3]), {}, ShapeError, r"alpha \(2,\), x \(3,\)"),
        (([[1], [1, 2]], 1), {}, ShapeError, "alpha is not rectangular"),
        ((np.ones((1,) * 17), 1), {}, ShapeError, "alpha.* 17 axes"),
        ((1, [1j]), {}, DtypeError, "x has dtype complex128"),
        ((1, [True]), {}, DtypeError, "x has dtype bool"),
        (("2", 1), {}, DtypeError, "alpha has dtype <U1"),
        (([1, None], 1), {}, DtypeError, r"alpha\[1\] must be a number, not None"),
        ((10**400, 1), {}, DomainError, "alpha holds an integer too large"),
        ((np.ma.masked_equal([1, 2], 2), 1), {}, DomainError, r"alpha\[1\] is masked"),
        (([[1, 0]], [[1], [2]]), {}, DomainError, r"finite and > 0, but alpha\[0, 1\] is 0.0$"),
        ((1, -1e-300), {}, DomainError, "x must be finite and >= 0, but x is -1e-300"),
        ((-1, []), {}, DomainError, "alpha is -1.0"),
        ((1e-60, np.float32(1)), {}, DomainError, "alpha is 0.0 in float32"),
        ((1,), {}, ArgumentError, "missing tensor 'x'"),
        ((1, 2, 3), {}, ArgumentError, "takes the tensors alpha, x, but got 3"),
        ((1, 2), {"alpha": 1}, ArgumentError, "alpha is given twice"),
        ((1, 2), {"seed": 1}, OptionError, "unknown argument 'seed'"),
        ((np.ones((10**5, 1)), np.ones(10**5)), {}, LimitError, "80000000000 bytes"),
    ],
)
def test_bad_calls_name_their_cause(gw, arguments, keywords, error, message):
    with pytest.raises(error, match=f"^standard_gamma_grad: .*{message}") as caught:
        gw.standard_gamma_grad(*arguments, **keywords)
    assert isinstance(caught.value, gradwire.GradwireError)
    assert gw.standard_gamma_grad(1, 0) == 0


def test_a_bound_between_tensors_names_both_elements(gw):
    with pytest.raises(
        DomainError, match=r"> alpha, but total\[1, 0\] is 2.0 and alpha\[1\] is 2.0"
    ):
        gw.dirichlet_grad(0.5, [1, 2], [[3], [2]])


@pytest.mark.parametrize("shape", [(), (1,), (4, 1), (4, 0)])
def test_a_dirichlet_needs_two_components(gw, shape):
    with pytest.raises(ShapeError, match="length of 2 or more"):
        gw.dirichlet_backward(np.ones(shape), 1, 1)
