"""Models that only sample, conditional ones, and claims that a table must not take on trust."""

import math

import pytest
import torch
import toy_tasks
from torch import nn

from bench.checking import CHECKS, verdicts
from bench.checking.normalisation import why_unverified
from bench.checking.trial import BINARY, COLOUR, Subject, Trial
from bench.checking.verdict import Fault
from bench.evaluation.rate_bound import least_rate, rate_problem
from bench.method import Lesson, Method, OneVae, Phase
from bench.running import execution, verification

QUICK = [name for name in CHECKS if name != "compilation"]


def subject(kind):
    return Subject(kind.__name__, kind, kind.Settings(), torch.device("cpu"))


def lines(kind, checks=QUICK):
    return {each.check: f"{each.outcome}: {each.detail}" for each in verdicts(subject(kind), checks)}


def failures(found):
    return {name: line for name, line in found.items() if line.startswith(("FAIL", "note"))}


class Mean(Method):
    def __init__(self, settings, world):
        super().__init__(settings, world)
        self.register_buffer("mean", torch.zeros(world.shape))

    def phases(self):
        return []

    def end_task(self, train):
        self.mean = train.mean()

    def sample(self, count):
        return self.mean.expand(count, -1, -1, -1)


def test_a_sampler_that_takes_no_steps_passes():
    found = lines(Mean, CHECKS)
    assert not failures(found)
    assert found["headlines"] == "pass: it can be ranked by fid (binary, colour)"
    assert found["importance weights"] == "skip: it cannot give a likelihood"
    assert found["rate"] == "skip: it cannot reconstruct"
    assert found["capture"] == found["compilation"] == "skip: it takes no steps"


class Templates(Method):
    def __init__(self, settings, world):
        super().__init__(settings, world)
        self.templates = nn.Parameter(torch.rand(world.classes, *world.shape))
        self.register_buffer("seen", torch.zeros(world.classes, dtype=torch.bool))

    def phases(self):
        return [Phase("fit", [self.templates], lambda b: (self.templates[b.labels] - b.images).square().mean())]

    def end_task(self, train):
        self.seen[train.take(len(train)).labels] = True

    @torch.no_grad()
    def sample(self, count, labels):
        assert self.seen[labels].all()
        return self.templates[labels]


def test_a_conditional_model_is_asked_only_for_classes_that_it_has_seen():
    found = lines(Templates)
    assert not failures(found)
    assert found["binary 28x28"] == found["colour 32x32"] == "skip: it needs labels"
    assert found["headlines"] == "pass: it can be ranked by fid (labelled)"


def test_a_sampler_may_not_depend_on_a_parameter_that_never_learns():
    class Idle(Templates):
        def __init__(self, settings, world):
            super().__init__(settings, world)
            self.scale, self.unused = nn.Parameter(torch.full((), 0.5)), nn.Parameter(torch.rand(2))

        def sample(self, count, labels):
            return self.scale.detach() * super().sample(count, labels)

    assert "never gets a gradient: scale.\n" in failures(lines(Idle, ["gradients"]))["gradients"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: 255 * x, "the samples span"),
        (lambda x: x / 0, "NaN or infinite"),
        (lambda x: x[..., 1:], "it must give floats of shape"),
        (lambda x: x + 0.2, None),
    ],
)
def test_samples_are_held_to_the_evaluators_rule(change, message):
    kind = type("Changed", (Mean,), {"sample": lambda self, count: change(Mean.sample(self, count))})
    line = lines(kind, ())["binary 28x28"]
    assert line.startswith("FAIL: sample(3): ") and message in line if message else line.startswith("pass")


def test_a_method_for_grey_images_alone_is_checked_on_those():
    def refusal(cls, settings, world):
        return None if world.shape == (1, 32, 32) else "no"

    assert lines(type("Grey", (Mean,), {"refusal": classmethod(refusal)}), ())["headlines"].endswith("fid (grey)")


def test_a_method_with_nothing_to_score_fails():
    found = lines(type("Mute", (Method,), {"phases": lambda self: []}))
    assert "define sample(count)" in found["binary 28x28"] and list(failures(found)) == ["the rest"]


@pytest.mark.parametrize("flips", [0, 0.05, 0.3, 0.5])
def test_the_bound_is_the_capacity_of_the_channel_that_attains_it(flips):
    """Bits that flip with probability p are best guessed with an error of p (1 - p)."""
    entropy = torch.distributions.Bernoulli(torch.tensor(flips, dtype=torch.float64)).entropy().item()
    assert least_rate(flips * (1 - flips)) == pytest.approx(math.log(2) - entropy, abs=1e-7)


class Channel(Mean):
    """The best code that there is for the noise, stating a share of its true rate."""

    flips, stated = 0.1, 1.0

    def reconstruct(self, x, sampled=False, chosen=None):
        bits = (x > 0.5) ^ (torch.rand_like(x) < self.flips)
        return torch.where(bits, 1 - self.flips, self.flips)

    def rate(self, x, chosen=None):
        return torch.full((len(x),), self.stated * 784 * least_rate(self.flips * (1 - self.flips)))


@pytest.mark.parametrize("flips", [0, 0.1, 0.3])
def test_the_best_honest_code_passes_and_half_its_rate_does_not(flips):
    model = Channel(Channel.Settings(), BINARY)
    model.flips = flips
    assert rate_problem(model) is None
    model.stated = 0.5
    assert "sampled=True) is so close to x" in rate_problem(model)


@pytest.mark.parametrize("world", [BINARY, COLOUR])
@pytest.mark.parametrize("only_the_mean", [False, True])
def test_a_copy_fails(world, only_the_mean):
    class Copies(OneVae):
        def reconstruct(self, x, sampled=False, chosen=None):
            return super().reconstruct(x, sampled, chosen) if sampled and only_the_mean else x

    with pytest.raises(Fault, match=f"at least {math.prod(world.shape) * math.log(2):,.0f} nats"):
        CHECKS["rate"](Trial(subject(Copies), world))


def test_shares_that_add_up_to_more_than_one_are_not_verified():
    kind = type("Generous", (OneVae,), {"log_shares": lambda self: torch.ones(1)})
    assert "add up to 2.718" in why_unverified(subject(kind), kind(kind.Settings(), BINARY))


def test_verifying_takes_few_steps_whatever_the_method_asks_for():
    steps = []

    class Long(OneVae):
        def begin_task(self, train):
            return Lesson(replay=self.sample, replay_count=10**6, epochs=10**6)

        def loss(self, batch):
            steps.append(1)
            return super().loss(batch)

    assert why_unverified(subject(Long), Long(Long.Settings(), BINARY)) is None and 0 < len(steps) < 600


CLAIMS = """
from torch import nn
from bench.method import OneVae, Vae

class Bonus(Vae):
    def log_weights(self, x, noise):
        return super().log_weights(x, noise) + 1

class Honest(OneVae):
    name = "honest"

class Inflates(OneVae):
    name = "inflates"

    def make_vae(self):
        return Bonus(self.networks)

class OneSize(Inflates):
    name = "one-size"

    @classmethod
    def refusal(cls, settings, world):
        return "too small" if world.size < 28 else None

class Copies(OneVae):
    name = "copies"

    def reconstruct(self, x, sampled=False, chosen=None):
        return x
"""


def test_a_run_marks_a_likelihood_that_cannot_be_verified(tmp_path, monkeypatch):
    (tmp_path / "claims.py").write_text(CLAIMS.partition("class Copies")[0])
    sequence, methods = toy_tasks.write_sequence(tmp_path, 28, tasks=2), [tmp_path / "claims.py", "finetune"]
    asked, ask = [], verification.why_unverified
    monkeypatch.setattr(verification, "why_unverified", lambda *given: (asked.append(1), ask(*given))[1])
    records = {record.method: record for record in toy_tasks.run(sequence, methods, tmp_path / "runs")}
    assert {record.status for record in records.values()} == {"done"} and len(asked) == 3
    assert records["honest"].unverified is records["finetune"].unverified is None
    assert "a probability of 2.7" in records["inflates"].unverified
    assert "it refuses them (too small)" in records["one-size"].unverified

    monkeypatch.setattr(execution, "unverified", lambda *given: None)
    for record in toy_tasks.run(sequence, methods, tmp_path / "unchecked"):
        assert toy_tasks.scores(record) == toy_tasks.scores(records[record.method])


def test_a_run_fails_a_reconstruction_that_its_rate_cannot_pay_for(tmp_path):
    (tmp_path / "claims.py").write_text("from bench.method import OneVae\nclass Copies" + CLAIMS.split("Copies")[1])
    sequence = toy_tasks.write_sequence(tmp_path, 32, tasks=2)
    (record,) = toy_tasks.run(sequence, tmp_path / "claims.py", tmp_path / "runs")
    assert record.status == "failed" and "at least 710 nats" in record.error and not record.measurements
    (record,) = toy_tasks.run(sequence, tmp_path / "claims.py", tmp_path / "runs", {"headline": "fid", "test_limit": 8})
    assert record.status == "done" and record.final("fid") > 0 and record.final("mse") is None
