"""Each order of each elementwise op is the derivative of the order below."""

import zlib

import numpy as np
import pytest

from gradwire.ops import OPS
from tests.broadcasts import COMPLEX_OPS, random_inputs, random_shapes, random_tensor
from tests.records import BINARY, ORDERS

STEP = 1e-6


def outputs_of(result):
    return list(result) if isinstance(result, tuple) else [result]


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize(
    ("name", "dtype"), [(n, "float64") for n in BINARY] + [(n, "complex128") for n in COMPLEX_OPS]
)
def test_is_the_gradient_of_the_order_below(local, name, dtype, order):
    rng = np.random.default_rng(zlib.crc32(f"{name}{order}".encode()))
    op, below = name + ORDERS[order], name + ORDERS[order - 1]
    variables = list(OPS[below].inputs)
    cotangents = [each for each in OPS[op].inputs if each not in variables]
    for _ in range(25):
        tensors = random_inputs(rng, op, random_shapes(rng), dtype)
        omitted = [n for n in tensors if not OPS[op].inputs[n].required and rng.random() < 0.3]
        gradients = getattr(local, op)(**{n: t for n, t in tensors.items() if n not in omitted})
        tensors.update({each: np.zeros_like(tensors[each]) for each in omitted})

        def loss(moved, tensors=tensors):
            outputs = outputs_of(
                getattr(local, below)(**{n: tensors[n] for n in variables} | moved)
            )
            return sum(
                np.vdot(tensors[n], out).real for n, out in zip(cotangents, outputs, strict=True)
            )

        for variable, gradient in zip(variables, gradients, strict=True):
            point = tensors[variable]
            assert (gradient.shape, gradient.dtype) == (point.shape, point.dtype)
            direction = random_tensor(rng, point.shape, dtype)
            ahead, behind = (loss({variable: point + step * direction}) for step in (STEP, -STEP))
            slope = np.vdot(gradient, direction).real
            scale = 1 + np.abs(gradient).sum() + abs(ahead)
            assert abs(slope - (ahead - behind) / (2 * STEP)) < 1e-7 * scale


@pytest.mark.parametrize("name", BINARY)
def test_want_changes_no_bit_of_what_is_wanted(local, name):
    rng, op = np.random.default_rng(0), f"{name}_triple_backward"
    for _ in range(10):
        tensors = random_inputs(rng, op, random_shapes(rng, (1, 3, 70), 30_000))
        want = rng.permutation(OPS[op].outputs)[: rng.integers(1, 5)].tolist()
        every, some = (getattr(local, op)(**tensors, want=each) for each in (None, want))
        for output, whole, part in zip(OPS[op].outputs, every, some, strict=True):
            np.testing.assert_equal(part, whole if output in want else None)
