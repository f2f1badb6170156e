"""The plan of a linear algebra op."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import gradwire_kernels as kernels
from gradwire import DomainError
from gradwire.core_shapes import Batches, Part
from gradwire.declaration import Op
from gradwire.dtypes import Dtype, promote_to_float
from gradwire.shapes import Options, Shapes
from gradwire.tensors import Array, element

from .stacking import stacking

_MOST_LISTED = 50


class MatrixPlan:
    def __init__(
        self,
        op: Op[..., Any],
        kernel: kernels.MatrixOp,
        dtypes: Mapping[str, Dtype],
        shapes: Shapes,
        options: Options,
    ) -> None:
        batches: Batches = op.shapes(shapes, options)
        self._kernel = kernel
        self._subject = next((name for name in ("a", "factor", "l", "w") if name in op.inputs), "")

        self._batches, self._stacking = batches, stacking(batches)

        def operand(part: Part) -> kernels.Operand:
            if self._stacking:
                return kernels.Operand((), self._stacking.core(part))
            return kernels.Operand(
                (1,) * (len(batches.batch) - len(part.batch)) + part.batch, part.core
            )

        self._call = kernels.MatrixCall(
            () if self._stacking else batches.batch,
            promote_to_float(dtypes.values()),
            tuple(map(operand, batches.inputs.values())),
            tuple(map(operand, batches.outputs)),
            tuple(item for item in options.items() if item[0] not in ("axis", "errors")),
        )
        self.outputs = [(part.batch + part.core, self._call.dtype) for part in batches.outputs]

    def run(
        self, engine: kernels.Engine, tensors: Mapping[str, Array], options: Options
    ) -> list[Array]:
        batches, axis = self._batches, self._batches.row_axis
        inputs = [tensors[name] for name in batches.inputs]
        if axis != -2:
            inputs = [np.moveaxis(tensor, axis, -2) for tensor in inputs]
        if self._stacking:
            inputs = list(map(self._stacking.stack, inputs, batches.inputs.values()))
        results, faults = engine.run_matrices(self._kernel, self._call, inputs)
        if faults is not None and options["errors"] == "raise":
            where = _where(np.broadcast_to(faults, batches.batch))
            raise DomainError(f"{self._subject} {self._kernel.fault}{where}")
        if self._stacking:
            results = list(map(self._stacking.unstack, results, batches.outputs))
        results = [x.reshape(shape) for x, (shape, _) in zip(results, self.outputs, strict=True)]
        return results if axis == -2 else [np.moveaxis(each, -2, axis) for each in results]


def _where(faults: Array) -> str:
    if not faults.ndim:
        return ""
    indices = np.argwhere(faults)
    listed = ", ".join(element("", index) for index in indices[:_MOST_LISTED])
    more = f" and {len(indices) - _MOST_LISTED} more" if len(indices) > _MOST_LISTED else ""
    return f' at batch index {listed}{more}; errors="nan" would return the other items'
