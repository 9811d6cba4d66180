"""Each check passes honest methods and catches the fault that it is for."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from bench.checking import CHECKS, verdicts
from bench.checking.normalisation import total_mass
from bench.checking.outputs import check_shapes
from bench.checking.trial import BINARY, Subject, Trial
from bench.checking.verdict import Fault, Outcome, Remark
from bench.method import Component, Gaussian, OneVae, Phase, Vae, standard_log_density
from bench.methods.degm import Degm, SpecificNode
from bench.running.verification import subjects

EXAMPLE = Path(__file__).parents[2] / "examples/buffer_replay.py"


def subject(kind, **settings):
    return Subject(kind.__name__, kind, kind.Settings(**settings), torch.device("cpu"))


def check(name, kind, **settings):
    return {**CHECKS, "shapes": check_shapes}[name](Trial(subject(kind, **settings), BINARY))


def test_the_tutorial_method_passes_and_its_images_are_counted(cli):
    done = cli("check", str(EXAMPLE), "--device", "cpu", "--set", "capacity=30")
    assert done.exit_code == 0, done.stdout
    assert [line.split()[0] for line in done.stdout.splitlines()[1:]] == ["pass"] * 2 + ["skip"] + ["pass"] * 10
    assert "ranked by mse (binary, colour), ll (binary, colour), fid (binary, colour)" in done.stdout
    assert f"keeps 30 past images in memory ({30 * 784:,} bytes)" in done.stdout


def test_a_failure_exits_with_1_and_shows_her_line(cli, tmp_path):
    (tmp_path / "mine.py").write_text(EXAMPLE.read_text().replace("self.memory[rows]", "self.memry[rows]"))
    done = cli("check", str(tmp_path / "mine.py"), "--device", "cpu")
    assert done.exit_code == 1
    assert "in recall" in done.stdout and "self.memry[rows]" in done.stdout


@pytest.mark.parametrize(("name", "settings"), [("degm", ()), ("degm", ["posterior=mixture"]), ("elbo-gr-2layer", ())])
def test_built_in_weights_are_normalised(name, settings):
    assert "sum to 1" in CHECKS["importance weights"](Trial(subjects(name, settings, "cpu")[0], BINARY))


class ReleasedNode(SpecificNode):
    """DEGM's released score: it decodes sum(pi_i z_i), but charges sum(pi_i log(p(z_i) / q_i(z_i)))."""

    def __init__(self, *parts):
        super().__init__(*parts)
        self.noise_size *= len(self.edge_weights)

    def log_weights(self, x, noise):
        branches, noise = self.branches(x), noise.unflatten(-1, (-1, self.latent)).transpose(1, 2)
        z, shares = branches.draw(noise), self.edge_weights[:, None]
        ratio = standard_log_density(z) - branches.log_density_of_draw(noise)
        return self.log_likelihood_given(x, (shares[..., None] * z).sum(1)) + (shares * ratio).sum(1)

    elbo = Component.elbo


class ReleasedDegm(Degm):
    def grow(self, plan):
        if plan["action"] == "basic":
            super().grow(plan)
        else:
            self.nodes.append(ReleasedNode(self.networks, self.basic_nodes(), plan["edge_weights"]))


@pytest.mark.parametrize("settings", [{}, {"threshold": 40, "importance_samples": 5}])
def test_degms_released_formula_is_caught(settings):
    with pytest.raises(Fault, match=r"component 2 \(ReleasedNode\).* no bound"):
        check("importance weights", ReleasedDegm, **settings)


class HalfKl(Vae):
    def log_weights(self, x, noise):
        posterior = self.encode(x)
        return self.log_likelihood_given(x, posterior.draw(noise)) - 0.5 * posterior.kl()


def with_vae(make):
    return type("Mine", (OneVae,), {"make_vae": lambda self: make(self.networks)})


def test_a_weighted_kl_is_caught():
    with pytest.raises(Fault, match="no bound"):
        check("importance weights", with_vae(HalfKl))


def test_a_narrow_posterior_is_not_mistaken_for_a_fault():
    class Narrow(Vae):
        def encode(self, x):
            return Gaussian(torch.zeros(len(x), self.latent), torch.full((len(x), self.latent), -1.0))

    torch.manual_seed(0)
    world = BINARY.model_copy(update={"size": 1, "latent": 2})
    total = total_mass(with_vae(Narrow)(OneVae.Settings(), world).vae, torch.tensor([0.0, 1.0]).view(2, 1, 1, 1))
    assert not total.is_off and total.error < 0.01


def only_28(kind):
    return with_vae(lambda networks: kind(networks, nn.Sequential(nn.Flatten(), *networks.head(784))))


def test_networks_of_one_size_get_a_plain_verdict():
    assert "by construction" in check("importance weights", only_28(Vae))
    with pytest.raises(Remark, match="Not verified"):
        check("importance weights", only_28(HalfKl))
    _, colour, *_ = verdicts(subject(only_28(Vae)), checks=())
    assert colour.outcome is Outcome.FAIL and "refusal()" in colour.detail


class RawSamples(OneVae):
    def sample(self, count):
        return self.vae.decode(torch.randn(count, self.world.latent))


class FlatSamples(OneVae):
    def sample(self, count):
        return super().sample(count).flatten(1)


class OwnGenerator(OneVae):
    def loss(self, batch):
        return super().loss(batch) * np.random.default_rng().uniform(0.5, 1)


class Counting(OneVae):
    steps = 0

    def loss(self, batch):
        self.steps += 1
        return super().loss(batch) * self.steps


class Unsaved(OneVae):
    def end_task(self, train):
        self.mean = train.mean()

    def sample(self, count):
        return getattr(self, "mean", torch.zeros(self.world.shape)).expand(count, -1, -1, -1)


class Hoarding(OneVae):
    def end_task(self, train):
        self.old = {"tasks": [train.take(5).images.numpy()]}


class KeepingTheSet(OneVae):
    def begin_task(self, train):
        self.first = getattr(self, "first", train)
        self.first.take(1)


class AdaptingToTests(OneVae):
    def reconstruct(self, x, sampled=False, chosen=None):
        self.networks.start_at_mean(self.vae.decoder, x.mean(0))
        return super().reconstruct(x, sampled, chosen)


class RememberingTests(OneVae):
    seen = None

    def choose(self, x):
        self.seen = x
        return super().choose(x)

    def loss(self, batch):
        return super().loss(batch if self.seen is None else batch._replace(images=self.seen))


class ReadingFiles(OneVae):
    def end_task(self, train):
        np.load(EXAMPLE.parents[1] / "bench/data/fashion-sample.npz").close()


class BatchStatistics(Vae):
    def encode(self, x):
        return super().encode(x - x.mean(0))


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("shapes", RawSamples, r"sample\(3\): .* the samples span .* lie in \[0, 1\]"),
        ("shapes", FlatSamples, r"shape \(3, 784\)"),
        ("determinism", OwnGenerator, "one seed differ"),
        ("exact resume", Counting, "stopped and resumed"),
        ("exact resume", Unsaved, r"saved and loaded, differs in sample\(3\)"),
        ("past data", Hoarding, "keeps 5 images"),
        ("test data", AdaptingToTests, "Scoring test images changed"),
        ("test data", RememberingTests, "between tasks"),
        ("test data", ReadingFiles, "opens .*fashion-sample.npz"),
        ("test data", with_vae(BatchStatistics), "others in its batch"),
    ],
)
def test_faults_are_caught(name, kind, message):
    with pytest.raises(Fault, match=message):
        check(name, kind)


def test_a_finished_tasks_set_cannot_be_read():
    with pytest.raises(RuntimeError, match="past task's images"):
        check("shapes", KeepingTheSet)


class Branching(OneVae):
    def loss(self, batch):
        loss = super().loss(batch)
        return loss if loss > 0 else -loss


class PythonRandom(OneVae):
    def loss(self, batch):
        return super().loss(batch) * random.random()


class Masking(OneVae):
    def loss(self, batch):
        return super().loss(batch._replace(images=batch.images[batch.images.sum((1, 2, 3)) > 0]))


class Replacing(OneVae):
    def phases(self):
        def count(batch):
            self.anchor = self.anchor + 1

        return [Phase("vae", self.vae.parameters(), self.loss, after_step=count)]


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("capture", Branching, r"__bool__ waits for the device.\n.*test_method_check.py, line"),
        ("capture", Masking, "indexing by a mask"),
        ("capture", PythonRandom, "Python values change"),
        ("capture", Counting, "Python values change"),
        ("capture", Replacing, "replaces anchor"),
        ("compilation", Branching, r"(?s)branching.*loss if loss > 0"),
    ],
)
def test_a_slow_step_is_a_note_with_its_reason(name, kind, message):
    with pytest.raises(Remark, match=message):
        check(name, kind)
