"""The distribution gradients on reference tables, hard cases and the borders of their regimes."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from scipy import special

from tests import oracle
from tests.records import TOLERANCE, relative_error

REFERENCE = Path(__file__).with_name("reference")
wide_floats = pytest.mark.parametrize("dtype", ["float32", "float64"])


def assert_exact(local, name, cases, dtype):
    inputs = np.array(list(cases), dtype)
    expected = np.array([getattr(oracle, name)(*case) for case in inputs.tolist()])
    errors = relative_error(np.transpose(getattr(local, name)(*inputs.T)), expected)
    worst = np.unravel_index(errors.argmax(), errors.shape)
    assert errors[worst] <= TOLERANCE[dtype], inputs[worst[0]]


def either_side(*borders):
    return [border * factor for border in borders for factor in (1 - 1e-4, 1 + 1e-4)]


@wide_floats
@pytest.mark.parametrize("name", ["standard_gamma_grad", "dirichlet_grad"])
def test_reference_table(local, name, dtype):
    *inputs, expected = np.loadtxt(REFERENCE / f"{name}.csv", delimiter=",", skiprows=1).T
    result = getattr(local, name)(*np.array(inputs, dtype))
    assert relative_error(result, expected).max() <= TOLERANCE[dtype]


@wide_floats
def test_gamma_regime_borders(local, dtype):
    shapes = [1e-4, 0.1, 1, 3.9, *either_side(5, 10, 50), 300, 1e7]
    ratios = np.exp([-1, -0.5, 0, 0.5, 1])
    cases = [(a, x) for a in shapes for x in either_side(1, 4, *a * ratios)]
    assert_exact(local, "standard_gamma_grad", cases, dtype)


@wide_floats
def test_beta_regime_borders(local, dtype):
    def borders(a, b):
        mean, switch = a / (a + b), (a + 2.5) / (a + b + 5)
        loads = [load / (b + 3 + load) for load in (2, 16)]
        return [0.7 * mean, 1.3 * mean, switch, 0.75, 1 - 2.5 / a, 1 - 0.6 / (a + 8), *loads]

    shapes = itertools.product([1e-3, 9, 79.9, 80, 149.9, 150], [1e-3, 0.99, 1, 1e5])
    cases = [(x, a, a + b) for a, b in shapes for x in either_side(*borders(a, b)) if 0 < x < 1]
    assert_exact(local, "dirichlet_grad", cases, dtype)


def test_known_values(gw):
    assert gw.dirichlet_grad(0.6, 3, 5) == pytest.approx(0.2261926163, rel=1e-9)
    assert gw.standard_gamma_grad([1e-6, 3, 200], [1, 200, 0.01]) == pytest.approx(
        [596348.2385, 4.424582387, 4.953239288e-4], rel=1e-9
    )
    assert gw.standard_gamma_grad(np.float32(1e9), np.float32(1e9)) == 1
    assert gw.standard_gamma_grad(1.5, 2) == pytest.approx(1.284629550671886, rel=1e-13)


@wide_floats
def test_mean_log_gradient_is_trigamma_where_draws_underflow(local, dtype):
    alpha, count = 0.002, 400_000
    quantiles = (np.arange(count) + 0.5) / count
    x = special.gammaincinv(alpha, quantiles)
    log_x = np.log(x, out=(np.log(quantiles) + special.gammaln(alpha + 1)) / alpha, where=x > 1e-99)
    grads = local.log_standard_gamma_grad(alpha, log_x.astype(dtype))
    assert grads.mean(dtype=float) == pytest.approx(250001.64, rel=2e-6)


def test_limits_at_the_ends_of_the_support(local):
    a, b = np.meshgrid([1e-4, 0.5, 3, 200, 1e7], [2**-13, 0.5, 3, 200, 1e7])
    assert not local.standard_gamma_grad(a, 0).any()
    assert np.isposinf(local.log_standard_gamma_grad(a, -np.inf)).all()
    assert not local.dirichlet_grad(0, a, a + b).any()
    assert not np.any(local.beta_grad(a, b, [[[0]], [[1]]]))
    assert_exact(
        local, "dirichlet_grad", np.c_[a.flat, a.flat, (a + b).flat] ** [0, 1, 1], "float64"
    )


def test_still_exact_far_outside_the_stated_domain(local):
    shapes = [1e-30, 1e-9, 2, 1e12, 1e30]
    assert_exact(local, "standard_gamma_grad", itertools.product(shapes, shapes), "float64")
    assert_exact(local, "beta_grad", itertools.product(shapes, shapes, [1e-40, 0.4]), "float64")
    log_draws = [-1e30, -800, 30, 690]
    assert_exact(local, "log_standard_gamma_grad", itertools.product(shapes, log_draws), "float64")


@wide_floats
def test_never_nan_or_of_the_wrong_sign_and_infinite_only_for_tiny_shapes(local, dtype):
    info = np.finfo(dtype)
    least, safe = info.smallest_subnormal, 100 * np.sqrt(info.smallest_normal)
    shapes = np.array([least, info.smallest_normal, safe, 0.5, 1, 1e3, 1 / safe, info.max], dtype)
    a, b, x = np.ix_(shapes, shapes, np.array([0, least, safe, 0.5, 1 - info.epsneg, 1], dtype))
    for result in [
        local.standard_gamma_grad(a, b),
        local.log_standard_gamma_grad(a, np.log(b)),
        local.log_standard_gamma_grad(a, b),
        local.beta_grad(a, b, x).dalpha,
        -local.beta_grad(b, a, x).dbeta,
    ]:
        assert (result >= 0).all()
        assert np.isfinite(result[shapes >= safe]).all()


@wide_floats
@pytest.mark.parametrize("small", [1e-4, 1e-15])
def test_dirichlet_backward_when_one_alpha_is_nearly_the_whole_sum(local, dtype, small):
    inputs = np.array([[0.7, -1.3], [1 - 1e-7, 1e-7], [1e4, small]], dtype)
    expected = np.array(oracle.dirichlet_backward(*inputs.tolist()))
    assert relative_error(local.dirichlet_backward(*inputs), expected).max() <= TOLERANCE[dtype]


@pytest.mark.parametrize("shape", [(2,), (5, 4, 3), (30_000, 3), (3, 70_001)])
@pytest.mark.parametrize("shared_alpha", ["none", "row", "scalar"])
def test_dirichlet_backward_is_its_definition(local, shape, shared_alpha):
    rng = np.random.default_rng(6)
    dout, x = rng.normal(size=shape), rng.dirichlet(np.ones(shape[-1]), shape[:-1])
    alpha = rng.uniform(0.5, 5, {"none": shape, "row": shape[-1], "scalar": ()}[shared_alpha])
    total = np.broadcast_to(alpha, shape).sum(-1, keepdims=True)
    grad = local.dirichlet_grad(x, alpha, total)
    centred = dout - (x * dout).sum(-1, keepdims=True)
    np.testing.assert_allclose(local.dirichlet_backward(dout, x, alpha) / grad, centred, atol=1e-12)


def test_dirichlet_backward_keeps_a_non_finite_dout_to_its_row(local):
    result = local.dirichlet_backward([[np.nan, 1], [2, 1]], [0.3, 0.7], [1, 2])
    assert np.isnan(result[0]).all()
    np.testing.assert_array_equal(result[1], local.dirichlet_backward([2, 1], [0.3, 0.7], [1, 2]))
