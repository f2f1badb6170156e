"""Linear algebra on batches of matrices. The names and options are those of MXNet's linalg."""

import sys
from typing import Annotated, Literal, NamedTuple, SupportsFloat, SupportsIndex, TypedDict, Unpack

from annotated_types import Interval

from ..core_shapes import cores, diagonal, triangle, wide
from ..declaration import op
from ..dtypes import INTEGERS
from ..parameters import Dtypes, Option
from ..tensors import Array
from .arguments import Tensor

Matrix = Annotated[Tensor, Dtypes(("float32", "float64", *INTEGERS))]

_Errors = Literal["raise", "nan"]
_Finite = Annotated[float, Interval(ge=-sys.float_info.max, le=sys.float_info.max)]
_Alpha = Annotated[SupportsFloat, Option("The product's scale.", _Finite, 1.0)]
_Transpose = Annotated[bool, Option("Whether op(a) is the transpose of a.", bool, False)]
_Lower = Annotated[bool, Option("Whether the triangle is the lower one.", bool, True)]


class Fallible(TypedDict, total=False):
    errors: Annotated[
        _Errors, Option("Whether an item with no answer fails or is NaN.", _Errors, "raise")
    ]


class Gemm2(Fallible, total=False):
    transpose_a: _Transpose
    transpose_b: Annotated[bool, Option("Whether op(b) is the transpose of b.", bool, False)]
    alpha: _Alpha
    axis: Annotated[SupportsIndex, Option("The axis that holds the rows.", int, -2)]


class Gemm(Gemm2, total=False):
    beta: Annotated[
        SupportsFloat, Option("The scale of c, which is not read if it is 0.", _Finite, 1.0)
    ]


class Syrk(Fallible, total=False):
    transpose: _Transpose
    alpha: _Alpha


class Triangular(Fallible, total=False):
    lower: _Lower


class Sided(Syrk, total=False):
    rightside: Annotated[bool, Option("Whether a acts on b from the right.", bool, False)]
    lower: _Lower


class Offset(Fallible, total=False):
    offset: Annotated[SupportsIndex, Option("The diagonal: above the main one if > 0.", int, 0)]


class OffsetTriangle(Offset, total=False):
    lower: Annotated[
        bool, Option("At offset 0, whether the triangle is the lower one.", bool, True)
    ]


class ProductBackward(NamedTuple):
    da: Array
    db: Array


class GemmBackward(NamedTuple):
    da: Array
    db: Array
    dc: Array


class Lq(NamedTuple):
    q: Array
    l: Array


class Eigen(NamedTuple):
    u: Array
    w: Array


class Slogdet(NamedTuple):
    sign: Array
    logabsdet: Array


_GEMM_FLIPS = {"transpose_a": "a", "transpose_b": "b"}
_SQUARE = [[4.0, 2.0], [2.0, 5.0]]
_ROTATION = [[0.8, -0.6], [0.6, 0.8]]


class LinalgOps:
    @op(
        shapes=cores("a: m k, b: k n, c: m n -> m n", _GEMM_FLIPS, independent="mn"),
        example={"a": _SQUARE, "b": _SQUARE, "c": _SQUARE},
    )
    def gemm(self, a: Matrix, b: Matrix, c: Matrix, **options: Unpack[Gemm]) -> Array:
        """alpha op(a) op(b) + beta c."""

    @op(
        shapes=cores(
            "dout: m n, a: m k, b: k n, c: m n -> like a, like b, like c",
            _GEMM_FLIPS,
            independent="mn",
        ),
        example={"dout": _SQUARE, "a": _SQUARE, "b": _SQUARE, "c": _SQUARE},
    )
    def gemm_backward(
        self, dout: Matrix, a: Matrix, b: Matrix, c: Matrix, **options: Unpack[Gemm]
    ) -> GemmBackward:
        """The vector-Jacobian product of `gemm`."""

    @op(
        shapes=cores("a: m k, b: k n -> m n", _GEMM_FLIPS, independent="mn"),
        example={"a": _SQUARE, "b": _SQUARE},
    )
    def gemm2(self, a: Matrix, b: Matrix, **options: Unpack[Gemm2]) -> Array:
        """alpha op(a) op(b)."""

    @op(
        shapes=cores("dout: m n, a: m k, b: k n -> like a, like b", _GEMM_FLIPS, independent="mn"),
        example={"dout": _SQUARE, "a": _SQUARE, "b": _SQUARE},
    )
    def gemm2_backward(
        self, dout: Matrix, a: Matrix, b: Matrix, **options: Unpack[Gemm2]
    ) -> ProductBackward:
        """The vector-Jacobian product of `gemm2`."""

    @op(shapes=cores("a: m k -> m m", {"transpose": "a"}), example={"a": _SQUARE})
    def syrk(self, a: Matrix, **options: Unpack[Syrk]) -> Array:
        """alpha a a^T, or with `transpose`, alpha a^T a."""

    @op(
        shapes=cores("dout: m m, a: m k -> like a", {"transpose": "a"}),
        example={"dout": _SQUARE, "a": _SQUARE},
    )
    def syrk_backward(self, dout: Matrix, a: Matrix, **options: Unpack[Syrk]) -> Array:
        """The vector-Jacobian product of `syrk`."""

    @op(
        shapes=cores("a: n n, b: n k -> n k", {"rightside": "b result"}, independent="k"),
        example={"a": _SQUARE, "b": _SQUARE},
    )
    def trmm(self, a: Matrix, b: Matrix, **options: Unpack[Sided]) -> Array:
        """alpha op(a) b, or alpha b op(a), for a triangular a."""

    @op(
        shapes=cores(
            "dout: n k, a: n n, b: n k -> like a, like b", {"rightside": "dout b"}, independent="k"
        ),
        example={"dout": _SQUARE, "a": _SQUARE, "b": _SQUARE},
    )
    def trmm_backward(
        self, dout: Matrix, a: Matrix, b: Matrix, **options: Unpack[Sided]
    ) -> ProductBackward:
        """The vector-Jacobian product of `trmm`. da is triangular."""

    @op(
        shapes=cores("a: n n, b: n k -> n k", {"rightside": "b result"}, independent="k"),
        example={"a": _SQUARE, "b": _SQUARE},
    )
    def trsm(self, a: Matrix, b: Matrix, **options: Unpack[Sided]) -> Array:
        """alpha op(a)^-1 b, or alpha b op(a)^-1, for a triangular a."""

    @op(
        shapes=cores(
            "dout: n k, a: n n, b: n k, out: n k -> like a, like b",
            {"rightside": "dout b out"},
            independent="k",
        ),
        example={"dout": _SQUARE, "a": _SQUARE, "b": _SQUARE, "out": _SQUARE},
    )
    def trsm_backward(
        self, dout: Matrix, a: Matrix, b: Matrix, out: Matrix, **options: Unpack[Sided]
    ) -> ProductBackward:
        """The vector-Jacobian product of `trsm`, whose result was out. da is triangular."""

    @op(shapes=cores("a: n n -> n n"), example={"a": _SQUARE})
    def potrf(self, a: Matrix, **options: Unpack[Triangular]) -> Array:
        """The Cholesky factor, from the triangle that `lower` names. Its other triangle is zero."""

    @op(
        shapes=cores("dout: n n, factor: n n -> like factor"),
        example={"dout": _SQUARE, "factor": _SQUARE},
    )
    def potrf_backward(self, dout: Matrix, factor: Matrix, **options: Unpack[Triangular]) -> Array:
        """The vector-Jacobian product of `potrf`, for symmetric changes. It is symmetric."""

    @op(shapes=cores("factor: n n -> n n"), example={"factor": _SQUARE})
    def potri(self, factor: Matrix, **options: Unpack[Triangular]) -> Array:
        """The full inverse of the matrix that has this Cholesky factor."""

    @op(
        shapes=cores("dout: n n, factor: n n, out: n n -> like factor"),
        example={"dout": _SQUARE, "factor": _SQUARE, "out": _SQUARE},
    )
    def potri_backward(
        self, dout: Matrix, factor: Matrix, out: Matrix, **options: Unpack[Triangular]
    ) -> Array:
        """The vector-Jacobian product of `potri`, whose result was out. It is triangular."""

    @op(shapes=cores("a: n n ->"), example={"a": _SQUARE})
    def sumlogdiag(self, a: Matrix, **options: Unpack[Fallible]) -> Array:
        """The sum of the logarithms of the diagonal."""

    @op(shapes=cores("dout:, a: n n -> like a"), example={"dout": 1.0, "a": _SQUARE})
    def sumlogdiag_backward(self, dout: Matrix, a: Matrix, **options: Unpack[Fallible]) -> Array:
        """The vector-Jacobian product of `sumlogdiag`."""

    @op(shapes=cores("a: n n -> k", derive=diagonal), example={"a": _SQUARE})
    def extractdiag(self, a: Matrix, **options: Unpack[Offset]) -> Array:
        """One diagonal of a square matrix."""

    @op(shapes=cores("dout: k -> n n", derive=diagonal), example={"dout": [1.0, 2.0, 3.0]})
    def extractdiag_backward(self, dout: Matrix, **options: Unpack[Offset]) -> Array:
        """The vector-Jacobian product of `extractdiag`."""

    @op(shapes=cores("a: k -> n n", derive=diagonal), example={"a": [1.0, 2.0, 3.0]})
    def makediag(self, a: Matrix, **options: Unpack[Offset]) -> Array:
        """The square matrix with this diagonal, and zeros elsewhere."""

    @op(shapes=cores("dout: n n -> k", derive=diagonal), example={"dout": _SQUARE})
    def makediag_backward(self, dout: Matrix, **options: Unpack[Offset]) -> Array:
        """The vector-Jacobian product of `makediag`."""

    @op(shapes=cores("a: n n -> k", derive=triangle), example={"a": _SQUARE})
    def extracttrian(self, a: Matrix, **options: Unpack[OffsetTriangle]) -> Array:
        """A triangle, packed: a lower one by rows, and an upper one by columns."""

    @op(shapes=cores("dout: k -> n n", derive=triangle), example={"dout": [1.0, 2.0, 3.0]})
    def extracttrian_backward(self, dout: Matrix, **options: Unpack[OffsetTriangle]) -> Array:
        """The vector-Jacobian product of `extracttrian`."""

    @op(shapes=cores("a: k -> n n", derive=triangle), example={"a": [1.0, 2.0, 3.0]})
    def maketrian(self, a: Matrix, **options: Unpack[OffsetTriangle]) -> Array:
        """The square matrix with this packed triangle, and zeros elsewhere."""

    @op(shapes=cores("dout: n n -> k", derive=triangle), example={"dout": _SQUARE})
    def maketrian_backward(self, dout: Matrix, **options: Unpack[OffsetTriangle]) -> Array:
        """The vector-Jacobian product of `maketrian`."""

    @op(shapes=cores("a: m n -> m n, m m", derive=wide), example={"a": _SQUARE})
    def gelqf(self, a: Matrix, **options: Unpack[Fallible]) -> Lq:
        """a = l q, for m <= n. q has orthonormal rows, and l is lower with a diagonal >= 0."""

    @op(
        shapes=cores("dq: m n, dl: m m, q: m n, l: m m -> like q", derive=wide),
        example={"dq": _SQUARE, "dl": _SQUARE, "q": _ROTATION, "l": _SQUARE},
    )
    def gelqf_backward(
        self, dq: Matrix, dl: Matrix, q: Matrix, l: Matrix, **options: Unpack[Fallible]
    ) -> Array:
        """The vector-Jacobian product of `gelqf`."""

    @op(shapes=cores("a: n n -> n n, n"), example={"a": _SQUARE})
    def syevd(self, a: Matrix, **options: Unpack[Fallible]) -> Eigen:
        """a = u^T diag(w) u, from the lower triangle, with w ascending.

        The eigenvectors are the rows of u. Each has its largest entry positive; on a tie, the
        first.
        """

    @op(
        shapes=cores("du: n n, dw: n, u: n n, w: n -> like u"),
        example={"du": _SQUARE, "dw": [1.0, 0.0], "u": _ROTATION, "w": [1.0, 3.0]},
    )
    def syevd_backward(
        self, du: Matrix, dw: Matrix, u: Matrix, w: Matrix, **options: Unpack[Fallible]
    ) -> Array:
        """The vector-Jacobian product of `syevd`, for symmetric changes. It is symmetric.

        Equal eigenvalues must have rows of du that are zero, or the item has no answer.
        """

    @op(shapes=cores("a: n n -> n n"), example={"a": _SQUARE})
    def inverse(self, a: Matrix, **options: Unpack[Fallible]) -> Array:
        """The inverse."""

    @op(shapes=cores("dout: n n, out: n n -> like out"), example={"dout": _SQUARE, "out": _SQUARE})
    def inverse_backward(self, dout: Matrix, out: Matrix, **options: Unpack[Fallible]) -> Array:
        """The vector-Jacobian product of `inverse`, whose result was out."""

    @op(shapes=cores("a: n n ->"), example={"a": _SQUARE})
    def det(self, a: Matrix, **options: Unpack[Fallible]) -> Array:
        """The determinant, with no overflow or underflow on the way."""

    @op(shapes=cores("dout:, a: n n -> like a"), example={"dout": 1.0, "a": _SQUARE})
    def det_backward(self, dout: Matrix, a: Matrix, **options: Unpack[Fallible]) -> Array:
        """dout times the cofactors of a, which may be singular."""

    @op(shapes=cores("a: n n -> ,"), example={"a": _SQUARE})
    def slogdet(self, a: Matrix, **options: Unpack[Fallible]) -> Slogdet:
        """The sign of the determinant and the logarithm of its size; (0, -inf) if singular."""

    @op(shapes=cores("dout:, a: n n -> like a"), example={"dout": 1.0, "a": _SQUARE})
    def slogdet_backward(self, dout: Matrix, a: Matrix, **options: Unpack[Fallible]) -> Array:
        """The vector-Jacobian product of `slogdet`'s logabsdet."""
