"""The plan of a linear algebra op."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import gradwire_kernels as kernels
from gradwire import DomainError
from gradwire.core_shapes import Batches
from gradwire.declaration import Op
from gradwire.dtypes import Dtype, promote_to_float
from gradwire.shapes import Options, Shape, Shapes
from gradwire.tensors import Array, element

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
        self._kernel, self._names, self._axis = kernel, list(op.inputs), batches.row_axis
        self._subject = next((name for name in ("a", "factor", "l", "w") if name in op.inputs), "")

        def operand(batch: Shape, core: Shape) -> kernels.Operand:
            return kernels.Operand((1,) * (len(batches.batch) - len(batch)) + batch, core)

        self._call = kernels.MatrixCall(
            batches.batch,
            promote_to_float(dtypes.values()),
            tuple(operand(*batches.inputs[name]) for name in self._names),
            tuple(operand(*output) for output in batches.outputs),
            tuple(item for item in options.items() if item[0] not in ("axis", "errors")),
        )
        self.outputs = [(batch + core, self._call.dtype) for batch, core in batches.outputs]

    def run(
        self, engine: kernels.CpuEngine, tensors: Mapping[str, Array], options: Options
    ) -> list[Array]:
        inputs = [tensors[name] for name in self._names]
        if self._axis != -2:
            inputs = [np.moveaxis(tensor, self._axis, -2) for tensor in inputs]
        results, faults = engine.run_matrices(self._kernel, self._call, inputs)
        if faults is not None and options["errors"] == "raise":
            raise DomainError(f"{self._subject} {self._kernel.fault}{_where(faults)}")
        results = [
            result.reshape(shape) for result, (shape, _) in zip(results, self.outputs, strict=True)
        ]
        return (
            results if self._axis == -2 else [np.moveaxis(each, -2, self._axis) for each in results]
        )


def _where(faults: Array) -> str:
    if not faults.ndim:
        return ""
    indices = np.argwhere(faults)
    listed = ", ".join(element("", index) for index in indices[:_MOST_LISTED])
    more = f" and {len(indices) - _MOST_LISTED} more" if len(indices) > _MOST_LISTED else ""
    return f' at batch index {listed}{more}; errors="nan" would return the other items'
