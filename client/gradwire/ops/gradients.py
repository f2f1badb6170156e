"""Distribution gradients. F is the CDF and f the density."""

from math import inf
from typing import Annotated, NamedTuple

from ..declaration import op
from ..parameters import Domain
from ..shapes import simplex_rows
from ..tensors import Array
from .arguments import NonNegative, Positive, Tensor, UnitInterval


class BetaGrad(NamedTuple):
    dalpha: Array
    dbeta: Array


class GradientOps:
    @op(example={"alpha": [0.5, 2.0], "x": [0.1, 3.0]})
    def standard_gamma_grad(self, alpha: Positive, x: NonNegative) -> Array:
        """The derivative of a Gamma(alpha) draw x with respect to alpha.

        That is -(dF/dalpha) / f, with F the CDF and f the density; 0 at x = 0.
        """

    @op(example={"alpha": [0.002, 2.0], "log_x": [-900.0, 1.0]})
    def log_standard_gamma_grad(
        self, alpha: Positive, log_x: Annotated[Tensor, Domain(ge=-inf)]
    ) -> Array:
        """The derivative of the logarithm of a Gamma(alpha) draw with respect to alpha.

        That is `standard_gamma_grad(alpha, x) / x`, also where x itself would underflow.
        At log_x = -inf it is the limit, inf.
        """

    @op(example={"x": [0.6, 0.01], "alpha": [3.0, 0.5], "total": [5.0, 20.0]})
    def dirichlet_grad(
        self, x: UnitInterval, alpha: Positive, total: Annotated[Tensor, Domain(gt="alpha")]
    ) -> Array:
        """The scaled derivative of a Dirichlet component x with respect to its own alpha.

        That is -(dF/dalpha) / f / (1 - x) for Beta(alpha, beta), with beta = total - alpha held
        fixed. At x = 0 and x = 1 it is the limit.
        """

    @op(example={"alpha": [3.0, 0.5], "beta": [2.0, 0.5], "x": [0.6, 0.25]})
    def beta_grad(self, alpha: Positive, beta: Positive, x: UnitInterval) -> BetaGrad:
        """The derivatives of a Beta(alpha, beta) draw x with respect to alpha and to beta.

        Both are 0 at x = 0 and at x = 1.
        """

    @op(
        shapes=simplex_rows,
        example={"dout": [1.0, 0.0, -2.0], "x": [0.2, 0.3, 0.5], "alpha": [1.0, 2.0, 3.0]},
    )
    def dirichlet_backward(self, dout: Tensor, x: UnitInterval, alpha: Positive) -> Array:
        """The gradient with respect to alpha of a loss whose gradient at the draw x is dout.

        That is `dirichlet_grad(x, alpha, sum(alpha)) * (dout - sum(x * dout))`, with sums over
        the last axis of the broadcast inputs. Neither difference loses digits to cancellation.
        """
