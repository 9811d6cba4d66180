import pytest
import torch
from torch.nn import functional as F

from bench.networks.winograd import SameSizeConv


@pytest.mark.parametrize(("count", "height", "width"), [(1, 4, 4), (5, 32, 16), (2, 6, 8)])
@pytest.mark.parametrize("bias", [True, False])
def test_values_and_gradients_match_a_direct_convolution(count, height, width, bias):
    torch.manual_seed(0)
    layer, x = SameSizeConv(64, 70), torch.randn(count, 64, height, width, requires_grad=True)
    if not bias:
        layer.register_parameter("bias", None)
    inputs, above = [x, *layer.parameters()], torch.randn(count, 70, height, width)
    ours, direct = layer(x), F.conv2d(*(value.double() for value in inputs), padding=1).float()
    assert ("Winograd" in type(ours.grad_fn).__name__) == (height % 4 == 0)
    results = [[y, *torch.autograd.grad(y, inputs, above)] for y in (ours, direct)]
    for found, expected in zip(*results, strict=True):
        assert (found - expected).norm() < 2e-5 * expected.norm()


def test_a_gradient_penalty_and_the_layout_match_a_plain_convolution():
    torch.manual_seed(0)
    layer, x = SameSizeConv(64, 64), torch.randn(2, 64, 4, 4, requires_grad=True)
    found = []
    for y in (layer(x), torch.nn.Conv2d.forward(layer, x)):
        assert y.is_contiguous()
        (slope,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        found.append(torch.autograd.grad(slope.square().mean() + y.mean(), [*layer.parameters(), x]))
    torch.testing.assert_close(*found, atol=1e-5, rtol=1e-3)
