"""The parts of the fast recipe, against plain forms."""

import numpy as np
import pytest
import torch
from test_training import make_job, make_learner

from lmfmri.corpus.tokens import TokenStream
from lmfmri.store import Store
from lmfmri.training import muon
from lmfmri.training.sampled import Sampler

CPU = torch.device("cpu")


@pytest.fixture
def sampler(rng):
    return Sampler(TokenStream([rng.zipf(1.3, 50_000) % 3000]), 3000, CPU)


def test_orthogonalising_is_the_polynomial_of_each_singular_value():
    matrices = torch.randn(3, 20, 50, generator=torch.Generator().manual_seed(0)).double()
    left, values, right = torch.linalg.svd(matrices, full_matrices=False)
    values /= values.norm(dim=1, keepdim=True)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    torch.testing.assert_close(muon.orthogonalised(matrices), left * values[:, None] @ right)
    assert 0.6 < values.min() < values.max() < 1.3


def test_muon_follows_pytorchs():
    torch.manual_seed(0)
    start = [torch.randn(shape) for shape in [(16, 48), (24, 24), (16, 48)]]
    sides = [[weight.clone().requires_grad_() for weight in start] for _ in range(2)]
    ours = muon.Muon(sides[0], torch.float32)
    ours.param_groups[0]["lr"] = 0.1
    theirs = torch.optim.Muon(sides[1], lr=0.1, momentum=0.9, weight_decay=0.01)
    for _ in range(4):
        for a, b in zip(*sides, strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        ours.step()
        theirs.step()
    for a, b, first in zip(*sides, start, strict=True):
        assert (a - b).norm() < 0.05 * (b - first).norm()  # theirs is in bfloat16


def test_each_token_is_drawn_as_often_as_its_chance_says(sampler):
    draws = [sampler.draw(seed) for seed in range(2000)]
    assert {len(each.ids.unique()) for each in draws} == {512}
    shares = np.mean([each.is_drawn.numpy() for each in draws], axis=0)
    np.testing.assert_allclose(shares, sampler.chances, atol=0.05)
    assert shares[1:20].min() == 1


def test_the_sampled_loss_is_cross_entropy_among_the_rivals_and_the_target(sampler):
    torch.manual_seed(0)
    hidden, weight, bias = torch.randn(40, 8), torch.randn(3000, 8), torch.randn(3000)
    rivals, targets = sampler.draw(0), torch.arange(40) * 70
    logits = hidden @ weight.T + bias - rivals.log_chance
    allowed = rivals.is_drawn | torch.nn.functional.one_hot(targets, 3000).bool()
    expected = torch.nn.functional.cross_entropy(logits.where(allowed, -torch.inf), targets)
    torch.testing.assert_close(rivals.loss(hidden, weight, bias, targets), expected)


def test_the_true_frequencies_are_its_best_weights(sampler, rng):
    """Without the correction, the gradient there would push every common token down."""
    bias = torch.tensor(np.log(sampler.frequencies), dtype=torch.float32, requires_grad=True)
    for seed in range(200):
        targets = torch.from_numpy(rng.choice(3000, 1000, p=sampler.frequencies))
        sampler.draw(seed).loss(
            torch.zeros(1000, 1), torch.zeros(3000, 1), bias, targets
        ).backward()
    assert abs(bias.grad[sampler.chances < 1].sum() / 200) < 0.004


@pytest.mark.parametrize("family", ["lstm", "bert"])
def test_both_recipes_are_validated_alike_and_the_twin_knows_no_text(books, tmp_path, family):
    store = Store(tmp_path)
    paper, fast = (
        make_learner(store, make_job(store, books, family, recipe=recipe))
        for recipe in ("paper", "fast")
    )
    assert not fast.recipe.vocabulary_layer.bias.any()
    fast.advance(0)
    paper.recipe.load_state_dict(fast.recipe.state_dict())
    assert paper.validate() == fast.validate()


@pytest.mark.slow
@pytest.mark.parametrize("family", ["lstm", "gpt2", "bert", "hub"])
def test_a_compiled_step_is_the_plain_one(books, tmp_path, family, tiny_gpt2):
    store, settings = Store(tmp_path), {"config": tiny_gpt2} if family == "hub" else {}
    job = make_job(store, books, family, recipe="fast", **settings)
    plain, compiled = make_learner(store, job), make_learner(store, job)
    compiled.compile()
    strict = torch._dynamo.config.patch(suppress_errors=False)
    with strict, torch._inductor.config.patch(fallback_random=True):
        losses = [[float(each.advance(step)) for step in range(4)] for each in (plain, compiled)]
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)
