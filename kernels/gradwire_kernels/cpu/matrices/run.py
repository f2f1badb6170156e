"""Chooses how one call of a linear algebra op runs, and cuts it into pieces."""

import math
from functools import cache, lru_cache

from ...blocks import Extent, extents
from ...linalg.ops import SAME_METHOD_UP_TO, MatrixCall, MatrixOp
from .launch import Launch
from .layout import layout

_PIECE_ELEMENTS = 1 << 22  # The most of a broadcast input, or a gradient before its sum, to hold.


@lru_cache(maxsize=512)
def pieces(op: MatrixOp, call: MatrixCall, threads: int) -> list[tuple[Extent, Launch]]:
    cores, longest, sizes = call.cores, call.longest_side, call.sizes
    # Lanes that are mostly empty are slower than LAPACK, unless the matrices are small anyway.
    filled = 2 * math.prod(call.batch) >= longest or longest <= SAME_METHOD_UP_TO
    program = layout(op, call.dtype, cores, call.options, filled and longest <= op.lanes_up_to)
    launch = cache(
        lambda items: Launch(program, items, sum(sizes) * call.dtype.itemsize, longest, threads)
    )
    most = max(threads * program.lanes, _PIECE_ELEMENTS // max(*sizes, 1))
    return [(extent, launch(extent.stop - extent.start)) for extent in extents(call.batch, most)]
