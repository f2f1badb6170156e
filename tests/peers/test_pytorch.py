"""Comparisons with PyTorch. They need the `peers` extra, and are skipped without it."""

import itertools

import numpy as np
import pytest

from tests.broadcasts import COMPLEX_OPS, random_inputs, random_shapes
from tests.matrices import backward_inputs, flag_combinations, forward_inputs
from tests.records import BINARY, LINALG

torch = pytest.importorskip("torch")
pytest.importorskip("jax")

from benchmarks.autograd import torch_backward  # noqa: E402
from benchmarks.linalg_peers import torch_call  # noqa: E402


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize(
    ("name", "dtype"),
    [(n, "float64") for n in BINARY if n != "heaviside"] + [(n, "complex128") for n in COMPLEX_OPS],
)
def test_elementwise_agrees_with_autograd(local, name, dtype, order):
    rng = np.random.default_rng(order)
    op = name + ["_backward", "_double_backward", "_triple_backward"][order - 1]
    for _ in range(10):
        tensors = random_inputs(rng, op, random_shapes(rng), dtype)
        expected = torch_backward(name, order, tensors)()
        for ours, theirs in zip(getattr(local, op)(**tensors), expected, strict=True):
            np.testing.assert_allclose(ours, theirs.resolve_conj().numpy(), rtol=1e-10, atol=1e-10)


def test_takes_tensors_and_dtypes_from_pytorch(gw):
    alpha = torch.tensor([[0.5, 2.0]], requires_grad=True).T
    np.testing.assert_array_equal(
        gw.standard_gamma_grad(alpha, 1),
        gw.standard_gamma_grad(np.float32([[0.5], [2]]), 1),
        strict=True,
    )
    assert gw.add(torch.ones(2, dtype=torch.bfloat16), 1).dtype == "bfloat16"
    assert gw.normal(dtype=torch.float16).dtype == "float16"
    assert gw.add(torch.tensor([1j]).conj(), 1) == 1 - 1j


@pytest.mark.parametrize("op", [op for op in LINALG if op.endswith("_backward")])
def test_linalg_agrees_with_autograd(local, op):
    rng, name = np.random.default_rng(0), op.removesuffix("_backward")
    for options, n in itertools.product(flag_combinations(name), (2, 9, 50)):
        inputs = forward_inputs(name, rng, (5,), n, options, extra=1)
        given = backward_inputs(name, rng, inputs, getattr(local, name)(**inputs, **options))
        cotangents = [x for key, x in given.items() if key.startswith("d")]
        expected = [x.numpy() for x in torch_call(name, inputs, options, cotangents)()]
        if name == "potri":
            # PyTorch fills the triangle that potri does not read.
            expected = [(np.tril if options["lower"] else np.triu)(expected[0])]
        if name == "syevd":
            expected = [(expected[0] + expected[0].mT) / 2]
        ours = getattr(local, op)(**given, **options)
        for mine, theirs in zip(ours if isinstance(ours, tuple) else [ours], expected, strict=True):
            np.testing.assert_allclose(mine, theirs, rtol=1e-9, atol=1e-10)
