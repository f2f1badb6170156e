"""Random operands for the elementwise ops."""

import numpy as np

from gradwire.ops import OPS
from gradwire.shapes import shaped_like

COMPLEX_OPS = ["add", "subtract", "multiply", "divide", "pow"]


def random_shapes(rng, lengths=(1, 2, 3, 5), most_elements=400):
    """The shapes of x, y and out. Either operand may lack leading axes, or stretch along any."""
    shape = rng.choice(lengths, rng.integers(9))
    shape = shape[shape.astype(float).cumprod() <= most_elements]
    x, y = (
        tuple(
            np.where(rng.random(len(shape)) < 0.35, 1, shape)[
                rng.choice([0, 0, 0, 1, 3]) :
            ].tolist()
        )
        for _ in "xy"
    )
    return {"x": x, "y": y, "out": np.broadcast_shapes(x, y)}


def random_tensor(rng, shape, dtype="float64"):
    """Of either sign, and away from zero."""
    parts = rng.uniform(0.5, 2, (2, *shape)) * rng.choice([-1, 1], (2, *shape))
    return np.asarray(parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(
        dtype
    )


def random_inputs(rng, op, shapes, dtype="float64"):
    tensors = {
        name: random_tensor(rng, shapes[shaped_like(name)], dtype) for name in OPS[op].inputs
    }
    # On two different grids, so that x and y are never near a tie.
    for name, steps in [("x", 64), ("y", 31.5 + 1 / 7)]:
        tensors[name] = np.asarray(np.round(tensors[name] * steps) / steps, dtype)
    if op.startswith("pow") and np.dtype(dtype).kind != "c":
        tensors["x"] = np.asarray(abs(tensors["x"]))
    return tensors


def summed_to(shape, full):
    padded = (1,) * (full.ndim - len(shape)) + tuple(shape)
    return full.sum(tuple(axis for axis, n in enumerate(padded) if n == 1)).reshape(shape)
