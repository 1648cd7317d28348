import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers.pytorch_utils import Conv1D

from lmfmri.models.shortcuts import FastProducts


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    monkeypatch.setattr("lmfmri.models.shortcuts._HAS_AVX512", True)


def test_fast_products_give_the_same_values_and_gradients():
    torch.manual_seed(0)
    layers = [torch.nn.Linear(200, 150), Conv1D(170, 150), torch.nn.Linear(170, 90, bias=False)]
    network, x = torch.nn.Sequential(*layers), torch.randn(3, 130, 200, requires_grad=True)

    def run():
        out = network(x)
        return [out, *torch.autograd.grad(out.sin().sum(), [x, *network.parameters()])]

    expected = run()
    with FastProducts():
        found = run()
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("n_tokens", [200, 600])
@pytest.mark.parametrize("how", [{}, {"is_causal": True}, {"is_causal": True, "scale": 0.3}])
@torch.no_grad()
def test_attention_by_head_equals_the_stock_one(n_tokens, how):
    torch.manual_seed(0)
    parts = torch.randn(3, 2, n_tokens, 3, 64).transpose(2, 3)
    with FastProducts():
        found = scaled_dot_product_attention(*parts, **how)
    torch.testing.assert_close(
        found, scaled_dot_product_attention(*parts, **how), atol=2e-5, rtol=0
    )
