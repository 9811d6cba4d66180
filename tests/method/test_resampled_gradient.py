"""On a CPU, the IWELBO of many samples is differentiated through a few."""

import pytest
import torch
from torch import nn

from bench.method import Networks, Vae, World, log_mean_exp
from bench.method import component as module

WORLD = World(size=4, hidden=6, latent=2)
SAMPLES = 20


@pytest.fixture
def case(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(module, "BLOCK_NUMBERS", 2 * SAMPLES * 16)
    vae, x, noise = Vae(Networks(WORLD)), torch.rand(5, 1, 4, 4).round(), torch.randn(SAMPLES, 5, 2)
    vae.noise = lambda *_: noise
    return vae, x, noise


def gradient(vae, bound):
    return torch.cat([part.flatten() for part in torch.autograd.grad(bound.sum(), list(vae.parameters()))])


def test_the_value_is_the_bound_and_the_gradient_is_unbiased(case, monkeypatch):
    vae, x, noise = case
    dense = log_mean_exp(vae.log_weights(x, noise))
    torch.testing.assert_close(vae.iwelbo(x, SAMPLES), dense)
    expected, found = gradient(vae, dense), []
    # Systematic resampling draws one number an image, so its mean is an integral over that number.
    for offset in torch.linspace(0, 1, 401)[1::2]:
        monkeypatch.setattr(torch, "rand", lambda count, offset=offset: offset.expand(count))
        found.append(gradient(vae, vae.iwelbo(x, SAMPLES)))
    assert (found[0] - expected).norm() > 0.1 * expected.norm()
    assert (torch.stack(found).mean(0) - expected).norm() < 0.01 * expected.norm()


def test_under_dropout_every_sample_is_differentiated(case):
    vae, x, _ = case
    vae.decoder = nn.Sequential(vae.decoder, nn.Dropout(0.5))
    outputs = []
    vae.decoder.register_forward_hook(lambda _, __, output: outputs.append(output))
    bound = vae.iwelbo(x, SAMPLES)
    (reached,) = torch.autograd.grad(bound.sum(), outputs[-1])
    assert len(reached) == SAMPLES * len(x) and reached.flatten(1).any(1).all()
