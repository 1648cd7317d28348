import torch
from transformers.pytorch_utils import Conv1D

from lmfmri.compute import FastProducts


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
