"""Lineage's likelihoods against enumeration, quadrature and probabilistic PCA."""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy import stats

from bench.data import Images
from bench.method import World
from bench.methods.lineage import Lineage, LineageSettings
from bench.metrics import log_likelihood
from bench.training.sharing import run_together
from bench.training.stepper import Engine
from bench.training.trainer import Trainer

CPU = torch.device("cpu")


def scrambled(world, nodes=1, spread=0.1, **settings):
    """No weight is left at zero, where it could hide a look at a later pixel or latent."""
    torch.manual_seed(0)
    model = Lineage(LineageSettings(**settings), world)
    for _ in range(nodes):
        model.grow({"action": "add"})
    model.eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter.add_(spread * torch.randn_like(parameter))
    return model


def every_image(world):
    return torch.tensor(list(itertools.product([0.0, 1.0], repeat=math.prod(world.shape)))).view(-1, *world.shape)


def learn(trainer, pixels):
    run_together([trainer.learn(Images(pixels))], CPU)


@pytest.mark.parametrize(
    ("size", "channels", "settings"),
    [(1, 1, {}), (3, 1, {}), (3, 1, {"radius": 1}), (3, 1, {"radius": 0}), (3, 1, {"row_context": False}), (2, 3, {})],
)
def test_the_probabilities_of_all_binary_images_sum_to_one(size, channels, settings):
    world = World(size=size, channels=channels)
    scores = log_likelihood(scrambled(world, nodes=2, **settings), every_image(world), precision="float32")
    assert scores.logsumexp(0).item() == pytest.approx(0, abs=1e-4)
    assert scores.std() > 0.01


def test_at_full_size_a_pixel_depends_on_earlier_pixels_alone():
    node = scrambled(World()).nodes[0]
    bits = torch.rand(1, 28, 28).round().requires_grad_()
    logits = node.logits(bits, node.row_features(bits)).flatten()
    for pixel in (0, 1, 27, 28, 29, 400, 419, 420, 783):
        (gradient,) = torch.autograd.grad(logits[pixel], bits, retain_graph=True)
        assert (gradient.flatten() != 0).equal(torch.arange(784) < pixel)


@pytest.mark.parametrize(("size", "channels", "radius"), [(3, 1, 1), (1, 3, 4)])
def test_binary_samples_follow_the_density(size, channels, radius):
    world, count = World(size=size, channels=channels), 4000
    node = scrambled(world, spread=0.2, radius=radius).nodes[0]
    images = every_image(world)
    expected = count * node.elbo(images).double().softmax(0)
    places = node.sample(count).flatten(1) @ 2.0 ** torch.arange(images[0].numel()).flip(0)
    seen, common = places.long().bincount(minlength=len(images)), expected > 5
    statistic = ((seen - expected).square() / expected)[common].sum()
    assert common.sum() > 3
    assert stats.chi2.sf(statistic.item(), common.sum().item()) > 1e-3


def test_a_new_node_starts_from_the_nearest_and_leaves_the_old_ones_alone():
    world, rng = World(size=4, epochs=3, batch_size=16), np.random.default_rng(0)
    dark, bright, less_bright = (np.full((96, 1, 4, 4), level, np.uint8) for level in (20, 235, 210))
    trainer = Trainer(lambda: Lineage(LineageSettings(), world), 0, Engine(CPU))
    learn(trainer, dark)
    learn(trainer, bright)
    before = {name: value.clone() for name, value in trainer.method.state_dict().items()}
    learn(trainer, less_bright)
    assert [decision.plan.get("parent") for decision in trainer.position.decisions] == [None, 0, 1]
    assert all(value.equal(trainer.method.state_dict()[name]) for name, value in before.items())
    x = torch.from_numpy(rng.random((500, 1, 4, 4)) < 20 / 255).float()
    best_possible = -16 * stats.bernoulli(20 / 255).entropy() - math.log(3)
    assert log_likelihood(trainer.method, x).mean().item() == pytest.approx(best_possible, abs=0.5)


def test_five_binary_nodes_are_smaller_than_three_basic_nodes_of_degm():
    model = scrambled(World(), nodes=5)
    basic_node = [*model.networks.encoder().parameters(), *model.networks.decoder().parameters()]
    assert sum(p.numel() for p in model.parameters()) < 3 * sum(p.numel() for p in basic_node)


def test_the_continuous_start_is_probabilistic_pca():
    torch.manual_seed(0)
    world = World(size=2, binary=False, pixel_range=(-99, 99))
    node = Lineage(LineageSettings(rate_weight=1), world)
    node.grow({"action": "add"})
    node = node.nodes[0].requires_grad_(False)
    rows = 1 + torch.randn(500, 4) * torch.tensor([4, 3, 2, 1.5]) @ torch.linalg.qr(torch.randn(4, 4)).Q
    node.start_at_pca(rows.view(-1, 1, 2, 2))
    exact = stats.multivariate_normal(rows.mean(0), rows.T.cov(correction=0)).logpdf(rows[:20])
    # The posterior is exact too, so every single weight is the likelihood.
    weights = node.log_weights(rows[:20].view(-1, 1, 2, 2), torch.randn(3, 20, 4))
    np.testing.assert_allclose(weights, np.tile(exact, (3, 1)), atol=2e-3)


@pytest.fixture
def two_latents():
    """A node with scrambled corrections, a grid over its latent plane, and the log prior mass of each cell."""
    node = scrambled(World(size=2, binary=False, width=2**-12), spread=0.15).nodes[0]
    axis = torch.linspace(-9, 9, 181)
    grid = torch.cartesian_prod(axis, axis)
    return node, grid, node.prior_given(grid).log_density(grid) + 2 * math.log(0.1)


def test_the_continuous_likelihood_and_rate_match_quadrature(two_latents):
    node, grid, log_prior = two_latents
    assert log_prior.logsumexp(0).item() == pytest.approx(0, abs=1e-3)
    x = torch.rand(1, 1, 2, 2)
    fit = stats.norm(node.decode(grid), math.sqrt(0.5)).logpdf(x).sum((1, 2, 3))
    exact = (log_prior + torch.from_numpy(fit)).logsumexp(0).item()
    assert log_likelihood(node, x, 50_000, precision="float32").item() == pytest.approx(exact, abs=0.05)
    log_posterior = node.encode(x).log_density(grid) + 2 * math.log(0.1)
    divergence = (log_posterior.exp() * (log_posterior - log_prior)).sum().item()
    assert node.rate(x.expand(2000, -1, -1, -1)).mean().item() == pytest.approx(divergence, abs=0.01)


def test_continuous_samples_follow_the_learned_prior(two_latents):
    node, grid, log_prior = two_latents
    node.decode = lambda z: z
    z, mass = node.sample(40_000), log_prior.exp()
    torch.testing.assert_close(z.mean(0), mass @ grid, atol=0.03, rtol=0)
    torch.testing.assert_close(z.T.cov(), grid.T.cov(correction=0, aweights=mass), atol=0.03, rtol=0.03)


@pytest.mark.parametrize("count", [2, 40])
def test_a_continuous_task_of_few_identical_images_is_reconstructed(count):
    world = World(size=4, channels=3, binary=False, width=1 / 16)
    trainer = Trainer(lambda: Lineage(LineageSettings(), world), 0, Engine(CPU))
    learn(trainer, np.full((count, 3, 4, 4), 51, np.uint8))
    x = torch.full((1, 3, 4, 4), 0.2)
    torch.testing.assert_close(trainer.method.reconstruct(x), x, atol=0.02, rtol=0)
