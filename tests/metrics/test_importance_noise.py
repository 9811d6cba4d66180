import pytest
import torch
from scipy import stats

from bench.method import Component, Networks, Vae, World, log_mean_exp
from bench.metrics import log_likelihood
from bench.metrics.likelihood import SCREEN_SAMPLES, Estimator
from bench.metrics.noise import noise_blocks, streams_of


class Overconfident(Component):
    """Every image has the same weights, whose mean is 1: the worst case for noise that images share."""

    noise_size, sample = 8, None

    def log_weights(self, x, noise):
        return (0.3 * noise.square() + 0.5 * torch.tensor(0.4).log()).sum(-1).expand(-1, len(x))


@pytest.fixture
def vaes():
    torch.manual_seed(0)
    return [Vae(Networks(World(size=4, latent=3, hidden=5))) for _ in range(3)]


def images(count):
    return torch.rand(count, 1, 4, 4, generator=torch.Generator().manual_seed(1)).round()


def test_the_noise_is_normal_and_uncorrelated_along_every_axis():
    noise = torch.cat([block.clone() for block in noise_blocks(streams_of(5, torch.arange(100)), 100, 4, 30)]).double()
    assert stats.kstest(noise.flatten(), "norm").pvalue > 0.01
    for values in (noise, (noise.square() - 1) / 2**0.5):
        for axis in range(3):
            assert abs((values * values.roll(1, axis)).mean()) < 4 / noise.numel() ** 0.5


def test_using_every_window_many_times_leaves_no_common_error(monkeypatch):
    """With 256 windows a table, any error of the tables themselves would be 0.06 times a sample's deviation."""
    monkeypatch.setattr("bench.metrics.noise.WINDOW_BITS", 8)
    noise = next(noise_blocks(streams_of(0, torch.arange(200)), 500, 500, 7)).double()
    assert noise.mean((0, 1)).abs().max() < 0.015
    assert (noise.square().mean((0, 1)) - 1).abs().max() < 0.02


@pytest.mark.parametrize("samples", [10, 50])
def test_a_mean_over_images_varies_as_with_independent_noise(samples):
    torch.manual_seed(0)
    x, component = images(32), Overconfident()
    ours = torch.stack([log_likelihood(component, x, samples).mean() for _ in range(400)])
    plain = torch.stack([log_mean_exp(component.log_weights(x, component.noise(x, samples))).mean() for _ in ours])
    assert 1 / 1.2 < ours.std() / plain.std() < 1.2
    assert abs(ours.mean() - plain.mean()) < 0.25 * plain.std()


@pytest.mark.parametrize("samples", [10, 300])
def test_a_value_follows_the_key_through_any_order_company_and_block(vaes, samples):
    x, keys, rows = images(40), torch.arange(40), torch.tensor([31, 2, 17])
    together = Estimator(seed=4).component(vaes[0], x, keys, samples)
    torch.manual_seed(9)
    apart = Estimator(seed=4, shrink=256).component(vaes[0], x[rows], keys[rows], samples)
    torch.testing.assert_close(apart, together[rows], atol=1e-5, rtol=0)
    for other in (
        Estimator(seed=5).component(vaes[0], x, keys, samples),
        Estimator(seed=4).component(vaes[0], x, keys + 1, samples),
        Estimator(seed=4).component(vaes[0], x, keys, samples, screening=True),
    ):
        assert (other - together).abs().median() > 1e-2


@pytest.mark.parametrize("samples", [SCREEN_SAMPLES, 300])
def test_a_component_keeps_its_value_as_a_mixture_grows_and_prunes(vaes, samples):
    x, keys, estimator = images(30), torch.arange(30), Estimator(seed=1)
    alone = estimator.mixture(vaes[:1], torch.zeros(1), x, keys, samples)[1, :, 0]
    grown = estimator.mixture(vaes[::-1], torch.tensor([0, 0, -9.5]), x, keys, samples)[1, :, 2]
    assert samples == SCREEN_SAMPLES or 0 < grown.isneginf().sum() < len(x)
    whole = estimator.complete(vaes[0], x, keys, samples, grown, grown.isneginf())
    torch.testing.assert_close(whole, alone, atol=1e-5, rtol=0)


def test_the_seed_comes_from_the_global_generator_unless_given(vaes):
    def score(state, **seed):
        torch.manual_seed(state)
        return log_likelihood(vaes[0], images(3), 5, **seed).tolist()

    assert score(0) == score(0) != score(1)
    assert score(0, seed=-7) == score(1, seed=-7) != score(0, seed=2**70)
