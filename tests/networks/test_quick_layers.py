import pytest
import torch
from torch import nn

from bench.networks.doubling import DoublingConv
from bench.networks.tanh import SIGMOID_PAYS_FROM, QuickTanh


def with_derivatives(y, inputs):
    slopes = torch.autograd.grad(y.square().sum(), inputs, create_graph=True)
    return y, *slopes, *torch.autograd.grad(slopes[0].square().sum(), inputs)


@pytest.mark.parametrize(("kernel", "padding"), [(2, 0), (3, 1)])
def test_doubling_is_a_transposed_convolution(kernel, padding):
    torch.manual_seed(0)
    layers = DoublingConv(3, 5, kernel).double(), nn.ConvTranspose2d(3, 5, kernel, 2, padding, padding).double()
    layers[1].load_state_dict(layers[0].state_dict())
    x = torch.randn(2, 3, 4, 6, dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(*(with_derivatives(layer(x), [x, *layer.parameters()]) for layer in layers))
    with torch.no_grad():
        torch.testing.assert_close(layers[0](x), layers[1](x))


def test_the_quick_tanh_is_tanh():
    x = torch.linspace(-100, 100, SIGMOID_PAYS_FROM, requires_grad=True)
    assert "Tanh" not in type(QuickTanh()(x).grad_fn).__name__
    found, expected = (with_derivatives(y, [x]) for y in (QuickTanh()(x), x.double().tanh().float()))
    torch.testing.assert_close(found[0], expected[0], atol=3e-7, rtol=0)
    torch.testing.assert_close(found, expected)
