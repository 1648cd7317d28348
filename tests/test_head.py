import pytest
import torch

from lmfmri.training import head


def both(rows, width, vocabulary, with_bias, scale=1.0, mixed=False):
    """Return loss and gradients from `head_loss`, and from the plain form in float64."""
    torch.manual_seed(rows)
    hidden, weight = torch.randn(rows, width) * scale, torch.randn(vocabulary, width) / width**0.5
    inputs = [hidden, weight, *([torch.randn(vocabulary)] if with_bias else [])]
    targets = torch.randint(vocabulary, (rows,))
    targets[::2] = (hidden @ weight.T).argmax(dim=1)[::2]
    targets[-1] = vocabulary - 1

    ours = [tensor.clone().requires_grad_() for tensor in inputs]
    with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
        loss = head.head_loss(*[*ours, None][:3], targets)
    exact = [tensor.double().requires_grad_() for tensor in inputs]
    plain = torch.nn.functional.cross_entropy(torch.nn.functional.linear(*exact), targets)
    found = [loss, *torch.autograd.grad(3 * loss, ours)]
    return found, [plain, *torch.autograd.grad(3 * plain, exact)]


@pytest.mark.parametrize("with_bias", [False, True])
@pytest.mark.parametrize("scale", [1, 60])
@pytest.mark.parametrize(("rows", "vocabulary"), [(1, 5), (16, 32), (37, 65), (40, 100)])
def test_equals_cross_entropy_for_any_tiling(monkeypatch, rows, vocabulary, scale, with_bias):
    monkeypatch.setattr(head, "_CPU_TILE", (16, 32))
    for found, expected in zip(*both(rows, 8, vocabulary, with_bias, scale), strict=True):
        torch.testing.assert_close(found.double(), expected, rtol=1e-4, atol=1e-5 * scale)


@pytest.mark.parametrize(("mixed", "tolerance"), [(False, 1e-5), (True, 2e-2)])
def test_at_a_size_that_takes_the_fast_products(mixed, tolerance):
    for found, expected in zip(*both(1100, 64, 4500, True, scale=3, mixed=mixed), strict=True):
        assert (found - expected).norm() < tolerance * expected.norm()


def test_it_never_holds_all_the_logits():
    hidden, weight = torch.randn(8192, 8, requires_grad=True), torch.randn(4096, 8)
    with torch.profiler.profile(profile_memory=True) as profile:
        head.head_loss(hidden, weight, None, torch.zeros(8192, dtype=torch.long)).backward()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    sizes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    assert 0 < torch.tensor(sizes).cumsum(0).max() < 4 * 8192 * 4096 / 3
