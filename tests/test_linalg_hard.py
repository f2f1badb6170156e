"""Ill-conditioned, badly scaled, singular and invalid matrices."""

import numpy as np
import pytest
from scipy import linalg

from gradwire import DomainError, DtypeError, OptionError, ShapeError
from tests.matrices import backward_inputs, forward_inputs

wide_floats = pytest.mark.parametrize("dtype", ["float32", "float64"])
# With the batches here, the last of these goes to LAPACK.
both_paths = pytest.mark.parametrize("n", [4, 13, 16, 50])


def awkward(rng, count, n, dtype):
    """Ill conditioned, graded, with clustered singular values, and near each end of the range."""
    info = np.finfo(dtype)
    left, right = np.linalg.qr(rng.normal(size=(2, count, n, n)))[0]
    spread, plain = np.geomspace(1, 1e3 * float(info.eps), n), rng.normal(size=(count, n, n))
    kinds = [
        left * spread @ right,
        plain * spread,
        plain * spread[::-1, None] * spread[::-1],
        left * (1 + (spread < 0.01)) @ right,
    ]
    return [
        each.astype(dtype)
        for each in (*kinds, plain * float(info.max) ** 0.9, plain * float(info.tiny) ** 0.7)
    ]


def norms(a):
    a = np.asarray(a, np.longdouble)
    return abs(a).sum(-1).max(-1)


def assert_as_good(residual, ours, lapacks, dtype):
    worst, allowed = (
        residual(*(np.asarray(x, np.longdouble) for x in each)).max() for each in (ours, lapacks)
    )
    assert worst <= 10 * max(allowed, np.finfo(dtype).eps / 2)


@wide_floats
@pytest.mark.parametrize(("n", "count"), [(4, 8), (13, 8), (48, 24), (50, 8)])
def test_residuals_are_within_ten_times_lapacks(local, n, count, dtype):
    rng, eye = np.random.default_rng(n), np.eye(n)
    for a in awkward(rng, count, n, dtype):
        symmetric, lower = a + a.mT, np.tril(a, -1) + np.eye(n, dtype=dtype) * abs(a).max() / 2

        def of_inverse(x, a=a):
            return norms(a @ x - eye) / (norms(a) * norms(x))

        def of_lq(q, factor, a=a):
            return norms(factor @ q - a) / norms(a) + norms(q @ q.mT - eye)

        def of_eigen(u, w, a=symmetric):
            return norms(u.mT * w[:, None] @ u - a) / norms(a) + norms(u @ u.mT - eye)

        def of_solve(x, a=lower, b=a):
            return norms(a @ x - b) / (norms(a) * norms(x))

        solved = [linalg.lu_solve(linalg.lu_factor(each), eye.astype(dtype)) for each in a]
        assert_as_good(of_inverse, [local.inverse(a)], [solved], dtype)
        assert_as_good(of_lq, local.gelqf(a), [x.mT for x in linalg.qr(a.mT)], dtype)
        w, v = linalg.eigh(symmetric, driver="evd")
        assert_as_good(of_eigen, local.syevd(symmetric), [v.mT, w], dtype)
        assert_as_good(
            of_solve, [local.trsm(lower, a)], [linalg.solve_triangular(lower, a, lower=True)], dtype
        )

        u = np.float64(v)
        spectrum = abs(np.float64(w)) + 100 * np.finfo(dtype).eps * abs(np.float64(w)).max(
            -1, keepdims=True
        )
        definite = np.tril(u * spectrum[:, None] @ u.mT).astype(dtype)
        definite += np.tril(definite, -1).mT

        def of_cholesky(factor, a=definite):
            return norms(factor @ factor.mT - a) / norms(a)

        assert_as_good(
            of_cholesky, [local.potrf(definite)], [linalg.cholesky(definite, lower=True)], dtype
        )


def embedded(block, n, dtype="float64"):
    out = np.eye(n, dtype=dtype)
    out[: len(block), : len(block)] = block
    return out


@pytest.mark.parametrize("n", [4, 50])
def test_determinants_stay_in_range(local, n):
    assert local.det(embedded(np.diag([3, 5, 7, 2]), n)) == 210
    for block, exact in [
        (np.diag([1e30, 1e30, 1e-30, 1e-30]), 1),
        ([[1e30, 1e30], [1e-30, 0]], -1),
        ([[1e30, 1e-30], [1e30, 0]], -1),
    ]:
        assert local.det(embedded(block, n, "float32")) == pytest.approx(exact, rel=3e-7)
    huge = embedded(np.array([[3e38, 3e38], [3e38, -3e38]]), n, "float32")
    assert local.det(huge) == -np.inf
    assert local.slogdet(huge) == (-1, pytest.approx(np.log(18e76), rel=1e-6))
    assert local.slogdet(embedded([[2, 6], [1, 3]], n)) == (0, -np.inf)


@pytest.mark.parametrize("size", [2.0**-31, 2.0**-40, 2.0**31, 2.0**40])
def test_tiny_determinants_on_both_sides_of_the_limit_for_scaling(local, size):
    a = np.random.default_rng(0).choice([-1.5, -1, 0, 1, 1.5], (500, 3, 3))
    scales = np.array([size, size, 1 / size])[:, None]
    for n in (2, 3):
        blocks, volume = a[:, :n, :n], scales[:n].prod()
        result = local.det((blocks * scales[:n]).astype(np.float32))
        np.testing.assert_allclose(result / volume, np.linalg.det(blocks), 0, 3e-6)


def test_the_cofactors_of_two_by_two_are_rounded_once(local):
    a = np.array([[1e300, 3], [-1e-300, 0.1]])
    np.testing.assert_array_equal(
        local.det_backward(7, a), 7 * np.array([[0.1, 1e-300], [-3, 1e300]])
    )


@wide_floats
@pytest.mark.parametrize("n", [5, 45])
def test_cofactors_at_every_rank(local, n, dtype):
    rng = np.random.default_rng(0)
    blocks = [
        rng.integers(-2, 3, (5, rank)) @ rng.integers(-2, 3, (rank, 5))
        for rank in (0, 2, 3, 4, 4, 5, 5)
    ]
    blocks += [
        np.diag([1, 2, 3, 4], 1),
        np.diag([1, 2, 0, 4], -1),
        np.diag([0, 1, 2, 3, 4]),
        np.eye(5, k=1) + 1e-11 * np.eye(5),
    ]
    results = local.det_backward(2, np.array([embedded(block, n, dtype) for block in blocks]))
    for block, result in zip(blocks, results, strict=True):
        minors = [[np.delete(np.delete(block, i, 0), j, 1) for j in range(5)] for i in range(5)]
        exact = 2 * np.linalg.det(minors) * (-1) ** np.add.outer(range(5), range(5))
        np.testing.assert_allclose(
            result[:5, :5], exact, 0, 20 * np.finfo(dtype).eps * abs(block).max() ** 4
        )


def test_known_values(gw):
    assert gw.det_backward(1, [[2, 6], [1, 3]]).tolist() == [[3, -1], [-6, 2]]
    np.testing.assert_array_equal(gw.det_backward(1, np.diag([1, 2, 3], 1)), -6 * np.eye(4, k=-3))
    tiny = np.float32(1e-25) * np.eye(2, dtype="f4")
    np.testing.assert_array_equal(gw.det_backward(1, tiny), tiny, strict=True)
    batch = [[[9, 3], [3, 5]], [[1, 3], [3, 1]]]
    np.testing.assert_equal(
        gw.potrf(batch, errors="nan"), [[[3, 0], [1, 2]], np.full((2, 2), np.nan)]
    )
    u, w = gw.syevd([[2, 1], [1, 2]])
    np.testing.assert_allclose([*u * 2**0.5, w], [[1, -1], [1, 1], [1, 3]], 1e-15)
    assert gw.extracttrian(np.arange(9).reshape(3, 3), lower=False).tolist() == [0, 1, 4, 2, 5, 8]


@pytest.mark.parametrize("alpha", [0, 1e-25])
def test_trsm_backward_with_a_vanishing_alpha(local, alpha):
    a, b = (
        x.astype("f4") for x in forward_inputs("trsm", np.random.default_rng(1), (), 4, {}).values()
    )
    scaled, plain = (
        local.trsm_backward(b, a, b, local.trsm(a, b, alpha=x), alpha=x) for x in (alpha, 1)
    )
    np.testing.assert_allclose(scaled, alpha * np.array(plain), rtol=1e-5)


def test_equal_eigenvalues(local):
    g = np.array([[1.0, 2, 0], [2, 3, 1], [0, 1, 5]])

    def through_reconstruction(a):
        u, w = local.syevd(a)
        return local.syevd_backward(2 * w[:, None] * u @ g, np.diag(u @ g @ u.T), u, w)

    u, w = local.syevd(np.diag([2, 2, 5]))
    da = local.syevd_backward([[0] * 3, [0] * 3, 2 * g @ u[2]], np.zeros(3), u, w)
    np.testing.assert_allclose(da, [[0, 0, 0], [0, 0, 1 / 3], [0, 1 / 3, 0]], atol=1e-16)
    np.testing.assert_allclose(through_reconstruction(1e-110 * np.diag([1, 2, 5])), g, atol=1e-15)
    with pytest.raises(DomainError, match="equal eigenvalues"):
        through_reconstruction(np.diag([2, 2, 5]))


@wide_floats
@both_paths
def test_eigenvalues_that_rounding_has_split_count_as_equal(local, n, dtype):
    rng = np.random.default_rng(2)
    q = np.linalg.qr(rng.normal(size=(200 if n < 50 else 20, n, n)))[0]
    u, w = local.syevd((q * np.r_[1:n, n - 1] @ q.mT).astype(dtype))
    assert np.isnan(local.syevd_backward(u[::-1], w, u, w, errors="nan")).all()


@both_paths
@pytest.mark.parametrize(
    ("op", "bad"),
    [
        (op, bad)
        for op in (
            "potrf",
            "inverse",
            "det",
            "slogdet",
            "gelqf",
            "syevd",
            "det_backward",
            "slogdet_backward",
        )
        for bad in (np.nan, np.inf)
    ]
    + [
        (op, 0)
        for op in (
            "potrf",
            "inverse",
            "slogdet_backward",
            "trsm",
            "trsm_backward",
            "potri",
            "potri_backward",
            "potrf_backward",
            "gelqf_backward",
            "sumlogdiag",
            "sumlogdiag_backward",
        )
    ],
)
def test_a_bad_item_is_named_and_spoils_no_other(local, op, bad, n):
    rng, name = np.random.default_rng(3), op.removesuffix("_backward")
    inputs = forward_inputs(name, rng, (3, 7), n, {})
    if op != name:
        inputs = backward_inputs(name, rng, inputs, getattr(local, name)(**inputs))
    expected = getattr(local, op)(**inputs)
    key = next(key for key in ("a", "factor", "l") if key in inputs)
    inputs[key][0, 2, -1, 0 if bad else slice(None)] = inputs[key][
        2, 6, 1, 1 if bad else slice(None)
    ] = bad
    with pytest.raises(DomainError, match=rf"^{op}: {key} .* index \[0, 2\], \[2, 6\];"):
        getattr(local, op)(**inputs)
    for output in expected if isinstance(expected, tuple) else [expected]:
        output[0, 2] = output[2, 6] = np.nan
    np.testing.assert_equal(getattr(local, op)(**inputs, errors="nan"), expected)


@pytest.mark.parametrize(
    ("op", "shapes", "options", "error", "message"),
    [
        ("potrf", [(2, 3)], {}, ShapeError, r"a must have the shape \(..., n, n\): a \(2, 3\)"),
        ("det", [(3,)], {}, ShapeError, "a must have the shape"),
        ("gemm2", [(2, 3), (2, 3)], {}, ShapeError, r"b must have the shape \(..., 3, n\)"),
        ("gemm2", [(4, 2, 2), (5, 2, 2)], {}, ShapeError, r"the batch of a \(4,\)"),
        ("gemm2", [(2, 2), (2, 2)], {"axis": -1}, OptionError, "before the last"),
        ("gemm2", [(2, 2, 2), (2, 2)], {"axis": 0}, OptionError, "ambiguous"),
        ("gemm2", [(2, 2), (2, 2)], {"alpha": np.nan}, OptionError, "alpha"),
        ("gelqf", [(3, 2)], {}, ShapeError, "3 rows, more than the 2 columns"),
        ("maketrian", [(4,)], {}, ShapeError, "4 numbers do not fill a triangle"),
        ("extractdiag", [(2, 2)], {"offset": 3}, OptionError, "outside"),
        ("inverse", [(2, 2)], {"errors": "ignore"}, OptionError, "'raise' or 'nan'"),
        ("inverse", [(60, 2, 2)], {}, DomainError, r"\[49\] and 10 more"),
    ],
)
def test_refusals(gw, op, shapes, options, error, message):
    with pytest.raises(error, match=f"^{op}: .*{message}"):
        getattr(gw, op)(*map(np.ones, shapes), **options)


def test_half_precision_is_refused(gw):
    with pytest.raises(DtypeError, match="float16"):
        gw.det(np.eye(2, dtype="f2"))
