"""The program for small matrices, which moves each group of them into lanes and back."""

from ...linalg.program import Buffer, Program, View
from ...simd.emit import Dtype
from ..jit import register_bytes
from .transpose import into_lanes, out_of_lanes


class LaneProgram(Program):
    uses_blas = False

    def __init__(self, dtype: Dtype) -> None:
        # Four by four sums need 32 registers.
        super().__init__(dtype, widest_block=4 if register_bytes() == 64 else 3)
        self.lanes = register_bytes() // dtype.itemsize

    def read(self, array: View) -> View:
        group = self.new(array.rows, array.columns)
        self.step(into_lanes, (), group, array)
        return group

    def write(self, matrix: View, slot: int) -> None:
        group = matrix if matrix.is_row_major else self.copy(matrix)
        array = View(
            Buffer(matrix.rows * matrix.columns, slot), matrix.rows, matrix.columns, matrix.columns
        )
        self.step(out_of_lanes, (), group, array)
