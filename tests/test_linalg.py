"""Every linear algebra op and flag, on both of its paths, against NumPy and finite differences."""

import numpy as np
import pytest

import gradwire_kernels
from gradwire import DomainError
from gradwire_kernels.cpu.matrices import run
from gradwire_service import LocalClient
from tests.broadcasts import summed_to
from tests.matrices import Reference, backward_inputs, flag_combinations, forward_inputs
from tests.records import LINALG

FORWARD = [name for name in LINALG if not name.endswith("_backward")]
every_op = pytest.mark.parametrize("name", FORWARD)
STEP = 1e-6


def listed(result):
    return list(result) if isinstance(result, tuple) else [result]


def sizes(op):
    """Each with a batch: on both sides of the crossover, and with lanes left over."""
    crossover = max(gradwire_kernels.OPS[op].lanes_up_to, 4)
    edge = (crossover + 1) // 2 + 1
    small = [(1, (3,)), (2, ()), (3, (2, 19)), (7, (17,)), (16, (9,)), (16, ())]
    return [*small, (crossover, (edge,)), (crossover + 1, (edge,)), (70, ())]


def assert_close(results, expected, dtype, condition=1):
    for result, exact in zip(listed(results), listed(expected), strict=True):
        assert (result.dtype, result.shape) == (dtype, np.shape(exact))
        error = 500 * condition * np.finfo(dtype).eps * np.abs(exact).max(initial=0)
        np.testing.assert_allclose(result, exact, 0, error)


def cast(inputs, dtype):
    return {key: np.asarray(value, dtype) for key, value in inputs.items()}


@every_op
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_forward_matches_numpy(local, name, dtype):
    rng = np.random.default_rng(0)
    for options in flag_combinations(name):
        for n, batch in sizes(name):
            inputs = cast(forward_inputs(name, rng, batch, n, options, extra=n % 2), dtype)
            before = {key: value.copy() for key, value in inputs.items()}
            expected = Reference().call(name, cast(inputs, float), options)
            # An eigenvector's condition is the norm over the gap, which here grows with n.
            condition = max(1, n / 30) if name == "syevd" else 1
            assert_close(getattr(local, name)(**inputs, **options), expected, dtype, condition)
            np.testing.assert_equal(inputs, before)


@every_op
def test_backward_matches_finite_differences(local, name):
    rng, forward, backward = (
        np.random.default_rng(1),
        getattr(local, name),
        getattr(local, f"{name}_backward"),
    )
    for options in flag_combinations(name):
        for n, batch in sizes(f"{name}_backward"):
            inputs = forward_inputs(name, rng, batch, n, options, extra=n % 2)
            given = backward_inputs(name, rng, inputs, forward(**inputs, **options))
            cotangents = [value for key, value in given.items() if key.startswith("d")]
            gradients = backward(**given, **options)
            assert_close(backward(**cast(given, "float32"), **options), gradients, "float32")
            for (key, point), gradient in zip(inputs.items(), listed(gradients), strict=True):
                direction = rng.normal(size=point.shape)
                if name in ("potrf", "syevd"):
                    direction = direction + direction.mT
                    np.testing.assert_array_equal(gradient, gradient.mT)
                ahead, behind = (
                    listed(forward(**inputs | {key: point + step * direction}, **options))[
                        -len(cotangents) :
                    ]
                    for step in (STEP, -STEP)
                )
                slope = sum(
                    np.vdot(g, (p - m) / (2 * STEP))
                    for g, p, m in zip(cotangents, ahead, behind, strict=True)
                )
                assert abs(np.vdot(gradient, direction) - slope) <= 1e-7 * (1 + abs(gradient).sum())


@pytest.mark.parametrize("op", LINALG)
def test_an_items_bits_depend_on_neither_its_neighbours_nor_the_threads(local, op):
    inputs = LINALG[op].inputs(2, 37, "float32")
    whole = listed(getattr(local, op)(**inputs))
    for threads, count in [(1, 1), (3, 20_011)]:
        picked = np.random.default_rng(3).integers(37, size=count)
        part = getattr(LocalClient(threads=threads), op)(
            **{k: t[picked] for k, t in inputs.items()}
        )
        np.testing.assert_equal(listed(part), [each[picked] for each in whole])


@pytest.mark.parametrize(
    ("name", "n", "dtype"),
    [(name, n, "float32" if n == 3 else "float64") for name in FORWARD for n in (2, 3, 4)]
    + [(name, 7, "float32") for name in FORWARD if "diag" in name or "trian" in name],
)
def test_many_tiny_matrices_have_the_bits_that_a_few_have(local, name, n, dtype):
    """Large batches run fused, and leave off around items that are extreme or have no answer."""
    rng = np.random.default_rng([n, *name.encode()])
    options = rng.choice(flag_combinations(name))
    inputs = forward_inputs(name, rng, (40,), n, options)
    outputs = getattr(local, name)(**inputs, **options)
    picked = np.concatenate([rng.integers(4, 40, 700), rng.integers(40, size=99)])
    calls = {name: inputs, f"{name}_backward": backward_inputs(name, rng, inputs, outputs)}
    for op, given in calls.items():
        tensors = {key: x.astype(dtype) for key, x in given.items()}
        for x in tensors.values():
            x[0], x[1], x[2], x[3] = 0, np.nan, x[2] * 1e15, x[3] * 1e-30
        few = listed(getattr(local, op)(**tensors, **options, errors="nan"))
        many = {key: x[picked] for key, x in tensors.items()}
        np.testing.assert_equal(
            listed(getattr(local, op)(**many, **options, errors="nan")), [x[picked] for x in few]
        )


LAYOUTS = {
    "transposed": lambda x: x.mT.copy().mT if x.ndim == 3 else x,
    "every other": lambda x: x.repeat(2, 0)[::2],
    "Fortran": np.asfortranarray,
    "corner": lambda x: np.pad(x, 1)[(slice(1, -1),) * x.ndim],
    "transposed corner": lambda x: np.pad(x.mT, 1)[1:-1, 1:-1, 1:-1].mT if x.ndim == 3 else x,
}


@every_op
@pytest.mark.parametrize(("n", "items"), [(3, 3701), (7, 300), (16, 131), (70, 7)])
def test_bits_do_not_depend_on_the_layout(local, name, n, items):
    rng = np.random.default_rng([n, *name.encode()])
    options = rng.choice(flag_combinations(name))
    inputs = forward_inputs(name, rng, (items,), n, options, extra=1)
    outputs = getattr(local, name)(**inputs, **options)
    calls = {name: inputs, f"{name}_backward": backward_inputs(name, rng, inputs, outputs)}
    for op, given in calls.items():
        tensors = {key: x.astype(np.float32, order="C") for key, x in given.items()}
        for x in tensors.values():
            x[0], x[-1] = np.nan, -0.0
        expected = listed(getattr(local, op)(**tensors, **options, errors="nan"))
        for layout in LAYOUTS.values():
            moved = {key: layout(x) for key, x in tensors.items()}
            results = listed(getattr(local, op)(**moved, **options, errors="nan"))
            np.testing.assert_equal(results, expected)
            for result, exact in zip(results, expected, strict=True):
                assert np.array_equal(np.signbit(result[exact == 0]), np.signbit(exact[exact == 0]))


def test_many_tiny_matrices_share_one(local):
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 1001, 3, 3)).astype(np.float32)
    np.testing.assert_array_equal(local.gemm2(a[0], b, alpha=2), 2 * a[0] @ b)
    np.testing.assert_array_equal(local.gemm2(a, b[0, :, :1]), a @ b[0, :, :1])
    np.testing.assert_array_equal(local.gemm2(a.mT, b[0, :2].T), a.mT @ b[0, :2].T)


@pytest.mark.parametrize("name", ["gemm", "trsm", "trmm"])
@pytest.mark.parametrize("n", [3, 45])
@pytest.mark.parametrize("piece", [1 << 22, 60])
def test_batches_broadcast_and_gradients_are_summed_back(local, monkeypatch, name, n, piece):
    monkeypatch.setattr(run, "_PIECE_ELEMENTS", piece)
    monkeypatch.setattr(run, "pieces", run.pieces.__wrapped__)
    rng, batch = np.random.default_rng(4), (3, 4, 5)
    full = forward_inputs(name, rng, batch, n, {}, extra=1)
    for keys in [
        (np.s_[0, 0, 0], np.s_[:], np.s_[0]),
        (np.s_[:, :1], np.s_[0, :, :1], np.s_[:1]),
        (np.s_[:, :, :1], np.s_[0, :1], np.s_[:]),
    ]:
        inputs = {key: value[at] for (key, value), at in zip(full.items(), keys, strict=False)}
        out = getattr(local, name)(**inputs)
        assert_close(out, Reference().call(name, inputs, {}), "float64")
        given = backward_inputs(name, rng, inputs, out)
        expanded = {k: np.broadcast_to(t, out.shape[:-2] + t.shape[-2:]) for k, t in given.items()}
        each_item = getattr(local, f"{name}_backward")(**expanded)
        expected = tuple(
            summed_to(t.shape, g) for t, g in zip(inputs.values(), each_item, strict=True)
        )
        assert_close(getattr(local, f"{name}_backward")(**given), expected, "float64")


@pytest.mark.parametrize(
    "op",
    [
        "potrf",
        "potri",
        "potrf_backward",
        "potri_backward",
        "trsm",
        "trmm",
        "trsm_backward",
        "trmm_backward",
        "syevd",
    ],
)
@pytest.mark.parametrize("n", [5, 50])
def test_the_other_triangle_is_never_read(local, op, n):
    rng, name = np.random.default_rng(5), op.removesuffix("_backward")
    for options in flag_combinations(name):
        inputs = forward_inputs(name, rng, (2,), n, options)
        if op != name:
            inputs = backward_inputs(name, rng, inputs, getattr(local, name)(**inputs, **options))
        key = "factor" if "factor" in inputs else "a"
        read = np.tri(n, dtype=bool) if options.get("lower", True) else np.tri(n, dtype=bool).T
        spoiled = inputs | {key: np.where(read, inputs[key], np.nan)}
        np.testing.assert_equal(
            getattr(local, op)(**spoiled, **options), getattr(local, op)(**inputs, **options)
        )


def test_axis_names_the_rows(gw):
    rng = np.random.default_rng(6)
    a, b = rng.normal(size=(2, 5, 6, 3)), rng.normal(size=(3, 5, 6, 4))
    out = gw.gemm2(a, b, axis=0)
    np.testing.assert_allclose(out, np.einsum("mxyk,kxyn->mxyn", a, b), atol=1e-13)
    da, _ = gw.gemm2_backward(out, a, b, axis=-4)
    np.testing.assert_allclose(da, np.einsum("mxyn,kxyn->mxyk", out, b), atol=1e-12)


def test_empty_batches_and_matrices(gw):
    da, db = gw.gemm2_backward(np.ones((0, 2, 4)), np.ones((2, 3)), np.ones((0, 3, 4)))
    np.testing.assert_array_equal(da, np.zeros((2, 3)), strict=True)
    assert db.shape == (0, 3, 4)
    for side in (3, 60):
        np.testing.assert_array_equal(
            gw.gemm2(np.ones((side, 0)), np.ones((0, 2))), np.zeros((side, 2))
        )
        assert (
            gw.gelqf(np.ones((0, side))).q.shape
            == gw.trsm(np.eye(side), np.ones((side, 0))).T.shape
            == (0, side)
        )
    none = np.ones((2, 0, 0))
    np.testing.assert_equal(
        [gw.det(none), gw.sumlogdiag(none), *gw.slogdet(none)], [[1, 1], [0, 0], [1, 1], [0, 0]]
    )
    for result in (
        gw.potrf(none),
        gw.potri(none),
        gw.inverse(none),
        gw.syevd(none).u,
        gw.det_backward(1, none),
        gw.makediag(np.ones((2, 0))),
    ):
        assert result.shape == (2, 0, 0)


@pytest.mark.parametrize("depth", [1024, 1025, 2048, 5001])
def test_long_products_with_small_results(local, depth):
    rng = np.random.default_rng(depth)
    a, b = rng.integers(-9, 9, (2, 3, depth)), rng.integers(-9, 9, (2, depth, 5))
    for options in flag_combinations("gemm2"):
        x, y = (t.mT if options[f"transpose_{key}"] else t for key, t in [("a", a), ("b", b)])
        np.testing.assert_array_equal(local.gemm2(x.copy(), y.copy(), **options), 0.75 * a @ b)
    np.testing.assert_array_equal(local.syrk(a), a @ a.mT)
    np.testing.assert_array_equal(local.syrk(b, transpose=True), b.mT @ b)


def thin_inputs(name, shared, rng, batch, width, options):
    """The shared matrix has a side of 24, and the others are `width` vectors of that length."""
    inputs = forward_inputs(name, rng, batch, 24, options)
    if name == "gemm":
        by_rows = {"a": not options["transpose_a"], "b": options["transpose_b"], "c": shared == "b"}
    else:
        by_rows = {"b": options["rightside"]}
    return {
        key: x if key == shared else x[..., :width, :] if by_rows[key] else x[..., :width]
        for key, x in inputs.items()
    }


@pytest.mark.parametrize(
    ("name", "shared"), [("gemm", "a"), ("gemm", "b"), ("trsm", "a"), ("trmm", "a")]
)
@pytest.mark.parametrize(
    ("batch", "width", "shared_part", "last_part"),
    [
        ((2, 3), 2, np.s_[0, :1], np.s_[:]),
        ((1409,), 1, np.s_[0], np.s_[:]),
        ((256, 2), 3, np.s_[0], np.s_[:]),
        ((3, 131, 2), 2, np.s_[:, :1], np.s_[:1]),
        ((3, 300), 1, np.s_[:, :1], np.s_[0]),
    ],
)
def test_thin_matrices_that_share_one(local, name, shared, batch, width, shared_part, last_part):
    rng = np.random.default_rng(7)
    for options in flag_combinations(name):
        inputs = thin_inputs(name, shared, rng, batch, width, options)
        inputs[shared], last = inputs[shared][shared_part], [*inputs][-1]
        inputs[last] = inputs[last][last_part]
        out = getattr(local, name)(**inputs, **options)
        assert_close(out, Reference().call(name, inputs, options), "float64")
        given = backward_inputs(name, rng, inputs, out)
        expanded = {k: np.broadcast_to(t, batch + t.shape[-2:]) for k, t in given.items()}
        each_item = getattr(local, f"{name}_backward")(**expanded, **options)
        expected = tuple(
            summed_to(t.shape, g) for t, g in zip(inputs.values(), each_item, strict=True)
        )
        assert_close(getattr(local, f"{name}_backward")(**given, **options), expected, "float64")


def test_a_shared_bias_gets_the_sum_of_its_gradients(local):
    rng = np.random.default_rng(8)
    a, c = rng.integers(-9, 9, (20, 30)), rng.integers(-9, 9, (20, 1))
    b, dout = rng.integers(-9, 9, (1709, 30, 1)), rng.integers(-9, 9, (1709, 20, 1))
    np.testing.assert_array_equal(local.gemm(a, b, c), a @ b + c)
    expected = (dout @ b.mT).sum(0), a.T @ dout, dout.sum(0)
    np.testing.assert_equal(tuple(local.gemm_backward(dout, a, b, c)), expected)


def test_a_bad_shared_matrix_or_vector_spoils_only_its_own_items(local):
    a, b = np.tile(np.eye(20), (3, 1, 1)), np.ones((263, 3, 20, 1))
    a[1, 4, 4], b[5, 2, 0] = 0, np.nan
    with pytest.raises(DomainError, match=r"index \[0, 1\], \[1, 1\], .* and 213 more"):
        local.trsm(a, b)
    spoilt = np.isnan(local.trsm(a, b, errors="nan")).any((2, 3))
    np.testing.assert_array_equal(spoilt, np.isnan(b).any((2, 3)) | [False, True, False])
