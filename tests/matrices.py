"""Inputs for the linear algebra ops, and each forward op in NumPy, PyTorch or JAX."""

import itertools

import numpy as np

from gradwire.ops import OPS

_FLAGS = ("transpose_a", "transpose_b", "transpose", "rightside", "lower")


def flag_combinations(name):
    choices = dict.fromkeys(_FLAGS, (False, True)) | {
        "alpha": (0.75,),
        "beta": (-1.5,),
        "offset": (-1, 0, 1),
    }
    taken = {key: values for key, values in choices.items() if key in OPS[name].options}
    return [dict(zip(taken, values, strict=True)) for values in itertools.product(*taken.values())]


def forward_inputs(name, rng, batch, n, options, extra=0):
    """Well conditioned. Where sides may differ, they differ by `extra`."""

    def general(rows, columns, flag=""):
        return rng.normal(size=(*batch, *(rows, columns)[:: -1 if options.get(flag) else 1]))

    if name.startswith("gemm"):
        m, k = max(n - extra, 1), max(n - 2 * extra, 1)
        inputs = {"a": general(m, k, "transpose_a"), "b": general(k, n, "transpose_b")}
        return inputs | ({"c": general(m, n)} if name == "gemm" else {})
    if name in ("syrk", "gelqf"):
        rows = max(n - extra, 1)
        return {"a": general(rows, n) + 3 * n**0.5 * np.eye(rows, n)}
    if name in ("makediag", "maketrian"):
        return {"a": rng.normal(size=(*batch, n if name == "makediag" else n * (n + 1) // 2))}
    a = general(n, n) / (4 * n**0.5) + np.eye(n) * rng.uniform(1, 2, (*batch, n, 1))
    a = abs(a) if name == "sumlogdiag" else a
    if name == "potrf":
        a = a @ a.mT
    if name == "syevd":
        a = (a + a.mT) / 4 + np.diag(rng.permutation(n) - n / 3)
    if name in ("inverse", "det", "slogdet"):
        a = np.take_along_axis(a, rng.random((*batch, n, 1)).argsort(-2), -2) / 1.5
    if name == "potri":
        return {"factor": np.tril(a) if options.get("lower", True) else np.triu(a)}
    inputs = {"a": a}
    return inputs | (
        {"b": general(n, max(n - extra, 1), "rightside")} if name in ("trsm", "trmm") else {}
    )


def backward_inputs(name, rng, inputs, outputs):
    """For `name`_backward, with random cotangents."""
    outputs = dict(
        zip(OPS[name].outputs, outputs if isinstance(outputs, tuple) else [outputs], strict=True)
    )
    known = outputs | {"factor": outputs.get("out")} | inputs
    cotangents = {f"d{key}": rng.normal(size=np.shape(value)) for key, value in outputs.items()}
    known |= cotangents | ({"dout": cotangents["dlogabsdet"]} if name == "slogdet" else {})
    return {key: np.asarray(known[key]) for key in OPS[f"{name}_backward"].inputs}


def batch_of_inputs(op, rng, count):
    name = op.removesuffix("_backward")
    inputs = forward_inputs(name, rng, (count,), 3, {}, extra=1)
    return (
        inputs
        if op == name
        else backward_inputs(name, rng, inputs, Reference().call(name, inputs, {}))
    )


class Reference:
    """In NumPy. Subclasses change what other libraries spell differently."""

    xp = np

    def solve_triangular(self, a, b, lower):
        return self.xp.linalg.solve(self.triangle(a, lower), b)

    def cholesky_inverse(self, factor):
        inverse = self.solve_triangular(factor, self.xp.eye(factor.shape[-1]), True)
        return inverse.mT @ inverse

    def scatter(self, values, side, rows, columns):
        out = np.zeros((*values.shape[:-1], side, side))
        out[..., rows, columns] = values
        return out

    def take_along_rows(self, a, indices):
        return self.xp.take_along_axis(a, indices, -1)

    def call(self, name, inputs, options):
        return getattr(self, name)(*inputs.values(), **options)

    def triangle(self, a, lower):
        return self.xp.tril(a) if lower else self.xp.triu(a)

    def diagonal(self, a, offset=0):
        return self.xp.diagonal(a, offset, -2, -1)

    def gemm2(self, a, b, transpose_a=False, transpose_b=False, alpha=1):
        product = (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)
        return product if alpha == 1 else alpha * product

    def gemm(self, a, b, c, beta=1, **options):
        return self.gemm2(a, b, **options) + (c if beta == 1 else beta * c)

    def syrk(self, a, transpose=False, alpha=1):
        return self.gemm2(a, a, transpose, not transpose, alpha)

    def trmm(self, a, b, transpose=False, rightside=False, lower=True, alpha=1):
        a = self.triangle(a, lower)
        return (
            self.gemm2(b, a, False, transpose, alpha)
            if rightside
            else self.gemm2(a, b, transpose, False, alpha)
        )

    def trsm(self, a, b, transpose=False, rightside=False, lower=True, alpha=1):
        flip, b = transpose != rightside, b if alpha == 1 else alpha * b
        solved = self.solve_triangular(a.mT if flip else a, b.mT if rightside else b, lower != flip)
        return solved.mT if rightside else solved

    def potrf(self, a, lower=True):
        factor = self.xp.linalg.cholesky(a)
        return factor if lower else factor.mT

    def potri(self, factor, lower=True):
        return self.cholesky_inverse(factor if lower else factor.mT)

    def sumlogdiag(self, a):
        return self.xp.log(self.diagonal(a)).sum(-1)

    def extractdiag(self, a, offset=0):
        return self.diagonal(a, offset) + 0

    def makediag(self, a, offset=0):
        steps = np.arange(a.shape[-1])
        return self.scatter(
            a, len(steps) + abs(offset), steps + max(-offset, 0), steps + max(offset, 0)
        )

    def _packed(self, side, offset, lower):
        indices = np.tril_indices(side, -abs(offset))
        return indices if offset < 0 or (offset == 0 and lower) else indices[::-1]

    def extracttrian(self, a, offset=0, lower=True):
        return a[..., *self._packed(a.shape[-1], offset, lower)]

    def maketrian(self, a, offset=0, lower=True):
        side = int((2 * a.shape[-1]) ** 0.5) + abs(offset)
        return self.scatter(a, side, *self._packed(side, offset, lower))

    def gelqf(self, a):
        q, r = self.xp.linalg.qr(a.mT)
        signs = self.xp.sign(self.diagonal(r))[..., None]
        return q.mT * signs, (r * signs).mT

    def syevd(self, a):
        w, v = self.xp.linalg.eigh(a)
        return v.mT * self.xp.sign(self.take_along_rows(v.mT, abs(v.mT).argmax(-1)[..., None])), w

    def inverse(self, a):
        return self.xp.linalg.inv(a)

    def det(self, a):
        return self.xp.linalg.det(a)

    def slogdet(self, a):
        return tuple(self.xp.linalg.slogdet(a))
