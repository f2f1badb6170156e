"""gradwire.torch, under PyTorch's own checks."""

import pytest

from gradwire import Client, TransportError
from gradwire import trace as gt

torch = pytest.importorskip("torch")
bridge = pytest.importorskip("gradwire.torch")


def leaves(*shapes):
    torch.manual_seed(0)
    return [(torch.rand(shape, dtype=torch.float64) + 0.5).requires_grad_() for shape in shapes]


def assert_differentiable_twice(function, inputs):
    assert torch.autograd.gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x, y: bridge.pow(x, y), [(2, 3), (3,)]),
        (lambda a: bridge.potrf(a + 3 * torch.eye(3), lower=False), [(2, 3, 3)]),
        (lambda a: bridge.gelqf(a), [(2, 3)]),
    ],
)
def test_ops(function, shapes):
    assert_differentiable_twice(function, leaves(*shapes))


def test_a_batched_program_over_http(url):
    with Client(url) as gw:
        f = gw.compile(lambda s, x: (gt.logsumexp(s * x), gt.sin(x) * s[0]), batched=["x"])
        assert_differentiable_twice(bridge.function(f), leaves((3,), (4, 3)))


def test_ops_go_to_the_client_that_is_chosen(url):
    with Client(url) as gw:
        bridge.use(gw)
        assert bridge.add(torch.ones(()), 2) == 3
    try:
        with pytest.raises(TransportError, match="closed"):
            bridge.add(torch.ones(()), 2)
    finally:
        bridge.use(None)


def test_the_hessian_of_the_mean_of_beta_draws():
    def mean(p):
        torch.manual_seed(1)
        return bridge.Beta(p[0], p[1]).rsample((200_000,)).mean()

    hessian = torch.autograd.functional.hessian(mean, torch.tensor([2.0, 3.0]))
    torch.testing.assert_close(
        hessian, torch.tensor([[-0.048, -0.008], [-0.008, 0.032]]), atol=5e-4, rtol=0
    )


@pytest.mark.parametrize("name", ["Gamma", "Beta", "Dirichlet"])
def test_distributions_drop_in(name):
    parameters = leaves(*[(2, 3)] * (1 if name == "Dirichlet" else 2))
    ours, theirs = (getattr(x, name)(*parameters) for x in (bridge, torch.distributions))
    draws = ours.expand((1, *ours.batch_shape)).rsample((100_000,))[:, 0]
    weights = torch.arange(1.0, 4)
    estimates, exact = (
        torch.autograd.grad((mean * weights).sum(), parameters)
        for mean in (draws.mean(0), theirs.mean)
    )
    torch.testing.assert_close(estimates, exact, atol=0.02, rtol=0.02)
    torch.testing.assert_close(ours.log_prob(draws[:9]), theirs.log_prob(draws[:9]))
    assert not ours.sample().requires_grad
    assert torch.distributions.kl_divergence(ours, theirs).abs().max() < 1e-12
