"""Each backward pass as a sum of terms, derived from the pass before it.

For complex numbers, as in PyTorch, a backward pass is the gradient of Re(conj(cotangent) output).
"""

from functools import cache
from typing import NamedTuple

# The cotangents that each order adds: one for each output of the order below.
COTANGENTS = [(), ("dout",), ("ddx", "ddy"), ("d_ddout", "d_dx", "d_dy")]
# The input that each output of an order is the gradient of. Order 0 has the op's own result.
GRADIENTS_OF: list[tuple[str, ...]] = [
    ("out",),
    ("x", "y"),
    ("dout", "x", "y"),
    ("dout", "x", "y", "ddx", "ddy"),
]


class Term(NamedTuple):
    """A product of cotangents and one partial derivative, each possibly conjugated."""

    factors: tuple[tuple[str, bool], ...]
    partial: str  # Such as "xyy"; "" is the op itself.
    conjugated: bool

    def conjugate(self) -> "Term":
        factors = tuple((name, not conjugated) for name, conjugated in self.factors)
        return Term(factors, self.partial, not self.conjugated)


def inputs(order: int) -> list[str]:
    return ["x", "y", *(name for added in COTANGENTS[: order + 1] for name in added)]


def _gradient(term: Term, name: str) -> list[Term]:
    """Of Re(term). That of Re(conj(z) w) is w, and a term can be conjugated to put it so."""
    if name in ("x", "y"):
        term = term if term.conjugated else term.conjugate()
        return [term._replace(partial="".join(sorted(term.partial + name)))]
    conjugated = dict(term.factors).get(name)
    if conjugated is None:
        return []
    term = term if conjugated else term.conjugate()
    return [term._replace(factors=tuple(each for each in term.factors if each[0] != name))]


@cache
def outputs(order: int) -> list[list[Term]]:
    if order == 0:
        return [[Term((), "", False)]]
    loss = [
        term._replace(factors=(*term.factors, (cotangent, True)))
        for cotangent, terms in zip(COTANGENTS[order], outputs(order - 1), strict=True)
        for term in terms
    ]
    return [
        [each for term in loss for each in _gradient(term, name)] for name in GRADIENTS_OF[order]
    ]
