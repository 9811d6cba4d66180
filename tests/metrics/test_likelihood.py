import copy
import itertools
import math
import shutil

import pytest
import torch
from torch import nn
from torch.distributions import Bernoulli, MultivariateNormal, Normal

from bench import BadInput
from bench.baselines.finetune import Finetune
from bench.baselines.replay import TwoLayerVae
from bench.method import Gaussian, Networks, Student, Vae, VaeSettings, World
from bench.methods.degm import BasicNode, Degm, DegmSettings, MixtureNode, SpecificNode, edge_weights
from bench.metrics import likelihood, log_likelihood
from bench.networks.pixels import Pixels

TINY = World(size=2, binary=False, latent=2, hidden=3, variance=0.6)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class LinearPixels(Pixels):
    def mean(self, raw):
        return raw


class LinearNetworks(Networks):
    """Without tanh and with constant posterior widths, every model is linear-Gaussian."""

    def __init__(self):
        super().__init__(TINY)
        self.pixels = LinearPixels(TINY)

    def dense(self, *sizes):
        return nn.Sequential(*(layer for layer in super().dense(*sizes) if isinstance(layer, nn.Linear)))

    def head(self, inputs=None, latent=None):
        head = super().head(inputs, latent)
        mean, spread = head[0].weight.data.chunk(2)
        mean.mul_(0.3), spread.zero_()
        head[0].bias.data.uniform_(0, 0.2)
        return head


def affine(function, inputs):
    offset = function(torch.zeros(1, inputs)).flatten(1)
    return (function(torch.eye(inputs)).flatten(1) - offset).T, offset[0]


def closed_form(decode, x, mean=None, covariance=None):
    weights, offset = affine(decode, 2)
    mean, covariance = torch.zeros(2) if mean is None else mean, torch.eye(2) if covariance is None else covariance
    spread = weights @ covariance @ weights.T + TINY.variance * torch.eye(4)
    return MultivariateNormal(weights @ mean + offset, spread).log_prob(x.flatten(1))


def assert_estimates(model, x, exact):
    torch.testing.assert_close(log_likelihood(model, x, 60_000, precision="float32"), exact, atol=0.03, rtol=0)


@torch.no_grad()
def test_one_vae_matches_its_closed_form():
    vae, x = Vae(LinearNetworks()), torch.rand(4, 1, 2, 2)
    assert_estimates(vae, x, closed_form(vae.decode, x))


@torch.no_grad()
@pytest.mark.parametrize("kind", [SpecificNode, MixtureNode])
@pytest.mark.parametrize("edges", [[0.3, 0.7], [1.0, 1.0], [0.0, 1.0]])
def test_specific_nodes_match_their_closed_form(kind, edges):
    networks, x = LinearNetworks(), torch.rand(4, 1, 2, 2)
    node = kind(networks, [BasicNode(networks), BasicNode(networks)], edges)
    exact = closed_form(node.decode, x)
    assert_estimates(node, x, exact)
    assert (node.elbo(x, 2000) < exact).all()


@torch.no_grad()
def test_two_layer_model_matches_its_closed_form():
    vae, x = TwoLayerVae(LinearNetworks()), torch.rand(4, 1, 2, 2)
    weights, offset = affine(lambda z: vae.upper_decoder(z).mean, 1)
    noise = (2 * vae.upper_decoder(torch.zeros(1, 1)).log_sigma[0]).exp().diag()
    assert_estimates(vae, x, closed_form(vae.decode, x, offset, weights @ weights.T + noise))


@torch.no_grad()
def test_each_code_of_a_student_matches_its_closed_form():
    student, x = Student(LinearNetworks()), torch.rand(4, 1, 2, 2)
    student.add_code()
    student.decoder[0].weight[:, -1] = 0.5
    for code, component in enumerate(student.components()):
        assert_estimates(component, x, closed_form(component.decode, x, torch.full((2,), float(code))))


@torch.no_grad()
def test_a_mixture_is_the_log_of_the_mean_of_its_components():
    model, x = Degm(DegmSettings(), TINY), torch.rand(4, 1, 2, 2)
    model.networks = LinearNetworks()
    for plan in [{"action": "basic"}, {"action": "basic"}, {"action": "specific", "edge_weights": [0.4, 0.6]}]:
        model.grow(plan)
    each = torch.stack([closed_form(node.decode, x) for node in model.components()])
    assert_estimates(model, x, each.logsumexp(0) - math.log(3))


@torch.no_grad()
def test_the_case_where_per_branch_charges_overshoot():
    """z ~ N(0, 1), x | z ~ N(z, 0.01), x = 0, two equal branches N(0, 0.14^2): charging each branch gives -0.445."""
    world = World(size=1, binary=False, latent=1, hidden=1, variance=0.01)
    networks = Networks(world)
    networks.pixels = LinearPixels(world)
    node = SpecificNode(networks, [BasicNode(networks), BasicNode(networks)], [0.5, 0.5])
    node.branches = lambda x: Gaussian(torch.zeros(2, len(x), 1), torch.full((2, len(x), 1), math.log(0.14)))
    node.decode = lambda z: z.view(-1, 1, 1, 1)
    assert log_likelihood(node, torch.zeros(1, 1, 1, 1), precision="float32").item() == pytest.approx(-0.924, abs=2e-3)


@torch.no_grad()
def test_binary_likelihoods_sum_to_one_over_all_images():
    images = torch.tensor(list(itertools.product([0.0, 1.0], repeat=4))).view(16, 1, 2, 2)
    vae = Vae(Networks(World(size=2, latent=2, hidden=5)))
    vae.encoder[-2].weight.mul_(0.3)
    assert log_likelihood(vae, images, 20_000).exp().sum().item() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("samples", [1, 7, 251, 1013, 5000])
def test_the_constant_is_right_for_any_sample_count(samples):
    vae = Vae(Networks(World()))
    for parameter in vae.parameters():
        parameter.data.zero_()
    value = log_likelihood(vae, torch.rand(3, 1, 28, 28).round(), samples)
    assert value.tolist() == pytest.approx([-543.427] * 3, abs=2e-3)


def test_weights_and_gradients_match_torch_distributions():
    vae, x, noise = Vae(Networks(World())).double(), torch.rand(3, 1, 28, 28).round().double(), torch.randn(5, 3, 100)
    vae.decoder[-2].weight.data.mul_(30)
    mean, log_sigma = vae.encode(x)
    z = mean + log_sigma.exp() * noise
    fit = Bernoulli(logits=vae.decoder(z)).log_prob(x).sum((2, 3, 4))
    plain = fit + (Normal(0, 1).log_prob(z) - Normal(mean, log_sigma.exp()).log_prob(z)).sum(-1)
    ours = vae.log_weights(x, noise.double())
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=0)
    gradients = [torch.autograd.grad(value.sum(), list(vae.parameters())) for value in (ours, plain)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 0.001), ("bfloat16", 0.03)])
def test_close_to_float64_for_the_same_noise(precision, tolerance):
    model, x = Finetune(VaeSettings(), World()), (torch.rand(8, 1, 28, 28) < 0.2).float()
    torch.manual_seed(1)
    exact = log_likelihood(copy.deepcopy(model).double(), x.double(), 100, precision="float32")
    torch.manual_seed(1)
    assert abs((log_likelihood(model, x, 100, precision=precision) - exact).mean()) < tolerance


def test_blocks_do_not_grow_with_the_sample_count_and_shrink_when_memory_runs_out(monkeypatch):
    vae, x, rows = Vae(Networks(World(size=2, latent=2, hidden=3))), torch.ones(9, 1, 2, 2), []
    vae.decoder.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0])))
    roomy = log_likelihood(vae, x, 20_000, precision="float32", seed=3)
    assert max(rows) <= 2000

    def tight(_, inputs):
        if len(inputs[0]) > 300:
            raise torch.OutOfMemoryError

    vae.decoder.register_forward_pre_hook(tight)
    torch.testing.assert_close(log_likelihood(vae, x, 20_000, precision="float32", seed=3), roomy, atol=1e-4, rtol=0)


def test_without_a_compiler_the_same_code_runs_uncompiled(monkeypatch, tmp_path):
    import torch._inductor.config

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    vae, x = Vae(Networks(World(size=2, latent=2, hidden=3))), torch.ones(17, 1, 2, 2)
    estimator = likelihood.Estimator(compile=True)
    with torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",)}):
        value = estimator.component(vae, x, torch.arange(17), 20_000)
    assert not estimator.compile
    torch.testing.assert_close(value, log_likelihood(vae, x, 20_000, precision="float32", seed=0), atol=1e-4, rtol=0)


def test_grey_images_are_refused_by_a_binary_model():
    with pytest.raises(BadInput, match="binary"):
        log_likelihood(Finetune(VaeSettings(), World()), torch.rand(2, 1, 28, 28))


@pytest.mark.parametrize(
    ("rule", "expected"),
    [("adaptive", [0.45, 0.35, 0.2]), ("unweighted", [1, 1, 1]), ("near", [1, 1, 0]), ("best", [1, 0, 0])],
)
def test_edge_weights(rule, expected):
    assert edge_weights([10, 30, 60], rule, threshold=40) == pytest.approx(expected)
    assert edge_weights([10], rule, threshold=40) == [1]


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_the_compiled_path_matches_float64_for_the_same_noise():
    vae, x = Vae(Networks(World())), (torch.rand(16, 1, 28, 28) < 0.2).float()
    estimator = likelihood.Estimator(compile=True)
    fast = estimator.component(vae, x, torch.arange(16), 300)
    assert estimator.compile
    torch.testing.assert_close(fast.double(), log_likelihood(vae.double(), x.double(), 300, seed=0), atol=2e-3, rtol=0)
