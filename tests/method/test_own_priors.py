"""A VAE that overrides log_weights is trained on, and reports the rate of, the density that is scored."""

import pytest
import torch
from torch import nn
from torch.distributions import Normal, kl_divergence
from toy_tasks import run, write_sequence

import bench
from bench.checking.gradients import check_gradients
from bench.checking.outputs import check_shapes
from bench.checking.trial import BINARY, Subject, Trial
from bench.checking.verdict import Fault, Remark
from bench.method import Ability, Networks, OneVae, Phase, Vae, VaeSettings, World
from bench.method.base import abilities_of

SOURCE = """
import torch
from bench.method import OneVae, Vae, standard_log_density

class Shifted(Vae):
    def __init__(self, networks):
        super().__init__(networks)
        self.centre = torch.nn.Parameter(torch.full((self.latent,), 1.5))

    def fit(self, x, z):
        return self.log_likelihood_given(x, z)

    def log_weights(self, x, noise):
        posterior = self.encode(x)
        z = posterior.draw(noise)
        return self.fit(x, z) + standard_log_density(z - self.centre) - posterior.log_density(z)

class Mine(OneVae):
    name = "mine"

    def make_vae(self):
        return Shifted(self.networks)
"""
exec(SOURCE, defined := {"__name__": __name__})
Shifted, Mine = defined["Shifted"], defined["Mine"]
TINY = World(size=2, binary=False, latent=3, hidden=4)


class ThroughPixels(Shifted):
    def fit(self, x, z):
        return self.pixels.log_prob(self.decode(z), x)


class ByHand(Shifted):
    def fit(self, x, z):
        return -(self.decode(z) - x).square().sum((2, 3, 4))


def trial(kind):
    return Trial(Subject("mine", kind, VaeSettings(), torch.device("cpu")), BINARY)


@pytest.mark.parametrize("kind", [Shifted, ThroughPixels])
@torch.no_grad()
def test_the_rate_and_the_elbo_are_under_the_scored_prior(kind):
    torch.manual_seed(0)
    vae, x = kind(Networks(TINY)), torch.rand(1, 1, 2, 2).expand(2000, -1, -1, -1)
    posterior = vae.encode(x)
    exact = kl_divergence(Normal(posterior.mean, posterior.log_sigma.exp()), Normal(1.5, 1)).sum(1).mean().item()
    fit = vae.log_likelihood_given(x, posterior.draw(vae.noise(x, 16))).mean().item()
    assert abs(exact - posterior.kl().mean()) > 1
    assert vae.rate(x).mean().item() == pytest.approx(exact, abs=0.1)
    assert vae.elbo(x, 16).mean().item() == pytest.approx(fit - exact, abs=0.1)


def test_a_rate_that_cannot_be_derived_is_refused():
    with pytest.raises(NotImplementedError, match="Define rate"):
        ByHand(Networks(TINY)).rate(torch.rand(2, 1, 2, 2))


def test_a_run_trains_the_prior_and_draws_nothing_from_another(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    (record,) = run(write_sequence(tmp_path, 28, tasks=1), [str(tmp_path / "mine.py")], tmp_path / "runs")
    assert record.status == "done", record.error
    model = bench.load_model(tmp_path / "runs")
    assert (model.vae.centre < 1.5).float().mean() > 0.9
    assert Ability.SAMPLE not in abilities_of(model) and not (tmp_path / "runs" / record.run / "samples.png").exists()


def test_the_check_asks_for_a_sampler_and_the_advice_works():
    class Sampled(Shifted):
        def sample(self, count):
            return self.pixels.draw(self.decode(self.centre + torch.randn(count, self.latent)))

    assert "for fid, define sample(count) in the component" in check_shapes(trial(Mine))
    mended = trial(type("Mended", (OneVae,), {"make_vae": lambda self: Sampled(self.networks)}))
    assert "define" not in check_shapes(mended) and mended.can_get("fid")
    assert check_gradients(mended) == "every parameter learns"


class LeftOut(Mine):
    def phases(self):
        return [Phase("vae", [*self.vae.encoder.parameters(), *self.vae.decoder.parameters()], self.loss)]


class OtherLoss(Mine):
    def loss(self, batch):
        return -Vae.log_weights(self.vae, batch.images, self.vae.noise(batch.images, 1)).mean()


@pytest.mark.parametrize("kind", [LeftOut, OtherLoss])
def test_a_scored_parameter_without_a_gradient_fails_until_it_is_frozen(kind):
    with pytest.raises(Fault, match=r"never gets a gradient: vae\.centre\.\n"):
        check_gradients(trial(kind))
    frozen = type("Frozen", (kind,), {"grow": lambda self, plan: self.vae.centre.requires_grad_(False)})
    assert check_gradients(trial(frozen)) == "every parameter learns, but for the frozen vae.centre"


def test_an_unused_parameter_is_a_note_and_a_copy_or_an_average_is_none():
    class Extras(OneVae):
        def __init__(self, settings, world):
            super().__init__(settings, world)
            self.spare, self.teacher = nn.Linear(2, 2, bias=False), self.networks.decoder()

        def end_task(self, train):
            self.teacher.load_state_dict(self.vae.decoder.state_dict())

    with pytest.raises(Remark, match=r"not scored: spare\.weight\.\n"):
        check_gradients(trial(Extras))
