"""The distribution gradient ops, by their public names."""

from ..formula import Array, Block, Op, elementwise
from ..simd.emit import FLOAT64
from . import beta, dirichlet, gamma


def _dirichlet_backward(block: Block, dout: Array, x: Array, alpha: Array, out: Array) -> None:
    others, centred = block.temporary(FLOAT64), block.temporary(FLOAT64)
    block.map_rows(dirichlet.row_sums, (dout, x, alpha), (others, centred))
    block.map(dirichlet.scaled_grad, (x, alpha, others, centred), (out,))


OPS = {
    "standard_gamma_grad": elementwise(gamma.gamma_grad),
    "log_standard_gamma_grad": elementwise(gamma.log_gamma_grad),
    "dirichlet_grad": elementwise(beta.dirichlet_grad),
    "beta_grad": elementwise(beta.beta_grad_alpha, beta.beta_grad_beta),
    "dirichlet_backward": Op(_dirichlet_backward, whole_rows=True),
}
