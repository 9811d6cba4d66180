"""A user's modules mean in the harness what they mean in plain PyTorch."""

import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from bench.data import Images
from bench.method import (
    Adam,
    Batch,
    Gaussian,
    Method,
    Networks,
    OneVae,
    Phase,
    Settings,
    Vae,
    VaeSettings,
    World,
    widen,
)
from bench.training import stepper as stepper_module
from bench.training.checkpoint import tensors_of
from bench.training.graphs import NotCapturable
from bench.training.seeds import derive, reseed
from bench.training.sharing import run_together
from bench.training.stepper import Engine, Stepper
from bench.training.stopping import until_asked
from bench.training.trainer import Trainer

CPU = torch.device("cpu")
WORLD = World(size=2, binary=False, latent=2, hidden=3, batch_size=4, learning_rate=0.05)
COLOUR = World(size=32, channels=3, binary=False, latent=2, width=1 / 32, batch_size=4)
STEPS = 4
INPUTS = torch.linspace(-1, 1, 24).view(6, 4).sin()


def task(world):
    return Images(np.random.default_rng(0).integers(0, 256, (STEPS * 4, *world.shape), np.uint8))


def start(kind, folder=None, world=WORLD, compile="off"):
    return Trainer(lambda: kind(kind.Settings(), world), 0, Engine(CPU, "float32", compile), folder)


def train(kind, tasks=3, **options):
    trainer = start(kind, **options)
    for _ in range(tasks):
        run_together([trainer.learn(task(trainer.method.world))], CPU)
    return trainer.method


def train_with_restarts(kind, folder):
    while (trainer := start(kind, folder)).position.tasks_done < 3:
        stops = iter([False, True, True, True, True])
        run_together([until_asked(trainer.learn(task(WORLD)), folder, stops.__next__)], CPU)
    return trainer.method


def train_plainly(kind):
    """The model is put in train mode once, and nothing else touches its modes or flags."""
    reseed(derive(0, "build"), CPU)
    model = kind(Settings(), WORLD)
    for index in range(3):
        reseed(derive(0, "grow", index), CPU)
        with torch.no_grad():
            model.grow({})
            model.begin_task(None)
        phases = model.phases()
        optimisers = [torch.optim.AdamW(phase.parameters, eps=1e-4, weight_decay=0.1) for phase in phases]
        for step in range(STEPS):
            reseed(derive(0, "steps", index + 1) + step, CPU)
            for phase, optimiser in zip(phases, optimisers, strict=True):
                model.zero_grad()
                batch = Batch(None, None, None, torch.tensor(step), STEPS)
                phase.loss(batch).backward()
                optimiser.param_groups[0]["lr"] = 0.05 * float(model.schedule(step / STEPS))
                optimiser.step()
                with torch.no_grad():
                    phase.after_step and phase.after_step(batch)
        with torch.no_grad():
            model.end_task(None)
        model.tasks_done += 1
    return model


def block():
    return nn.Sequential(nn.Linear(4, 4, bias=False), nn.BatchNorm1d(4), nn.Tanh(), nn.Dropout(0.3))


class Base(Method):
    after_step = None

    def __init__(self, settings, world):
        super().__init__(settings, world)
        self.net = nn.Sequential(block(), block(), nn.Linear(4, 4))
        self.prepare()

    def prepare(self):
        pass

    def schedule(self, progress):
        return 1

    def learning(self):
        return self.parameters()

    def loss(self, batch):
        return (self.net(INPUTS) - INPUTS.flip(0)).square().mean()

    def phases(self):
        adam = Adam(weight_decay=0.1, schedule=self.schedule)
        return [Phase("all", self.learning(), self.loss, adam, self.after_step)]


class Pretrained(Base):
    def prepare(self):
        self.net[0].requires_grad_(False).eval()


class FrozenAfterOneTask(Base):
    def end_task(self, train):
        if not self.tasks_done:
            self.net[0].requires_grad_(False).eval()

    def learning(self):
        return [parameter for parameter in self.parameters() if parameter.requires_grad]


class FrozenForTheSecondTask(Base):
    def begin_task(self, train):
        self.net[1].requires_grad_(self.tasks_done != 1).train(self.tasks_done != 1)


class ThawedInMidTask(Pretrained):
    def after_step(self, batch):
        if batch.step == 1:
            self.net[0].requires_grad_().train()


class Teacher(Base):
    def grow(self, plan):
        self.teacher = copy.deepcopy(self.net).eval()

    def learning(self):
        return self.net.parameters()

    def loss(self, batch):
        return super().loss(batch) + (self.teacher(INPUTS) * self.net(INPUTS)).mean()


class WholeAsTeacher(Teacher):
    def forward(self, inputs):
        return self.net(inputs)

    def grow(self, plan):
        self.teacher = None
        self.teacher = copy.deepcopy(self).eval()


class CopiesThatLearn(Pretrained):
    """Each task trains a copy, whose first block stays frozen, of a net that another phase then has to itself."""

    def grow(self, plan):
        self.old, self.net = self.net, copy.deepcopy(self.net)

    def phases(self):
        (phase,) = super().phases()
        other = replace(phase, parameters=self.old.parameters(), loss=lambda _: self.old(INPUTS).square().mean())
        return [replace(phase, parameters=self.net.parameters()), other]


class ModesPutBack(Pretrained):
    def end_task(self, train):
        for module in self.net[:2]:
            was = module.training
            module.eval()
            module.train(was)


class FixedStatistics(nn.Sequential):
    def train(self, mode=True):
        super().train(mode)
        self[1].eval()
        return self


class OwnTrain(Base):
    def prepare(self):
        self.net[0] = FixedStatistics(*block()).train()


class Lazy(Base):
    def prepare(self):
        self.net[0] = nn.Sequential(nn.LazyLinear(4, bias=False), nn.LazyBatchNorm1d())
        self.later, self.never = nn.LazyLinear(1), nn.LazyLinear(1)

    def loss(self, batch):
        return super().loss(batch) + (self.later(INPUTS).square().mean() if self.tasks_done and batch.step else 0)


class SometimesUsed(Base):
    def prepare(self):
        self.extra, self.unused = nn.Linear(4, 1), nn.Linear(4, 1)

    def loss(self, batch):
        return super().loss(batch) + (self.extra(INPUTS).square().mean() if batch.step % 2 else 0)


class Cosine(Base):
    def schedule(self, progress):
        return min(1.0, 0.5 + math.cos(math.pi * progress) ** 2)


class OddTensors(Base):
    def prepare(self):
        self.net[2].weight = self.net[0][0].weight
        self.order = nn.Parameter(torch.tensor([2, 0, 3, 1]), requires_grad=False)
        self.precise = nn.Parameter(torch.ones(4, dtype=torch.float64))
        self.register_buffer("seen", torch.zeros(()), persistent=False)
        self.register_buffer("average", None)
        self.register_buffer("tasks", torch.zeros(()))

    def schedule(self, progress):
        return 1 - progress

    def loss(self, batch):
        self.seen = self.seen + 1
        self.average = self.net[2].bias.detach().clone() if self.average is None else self.average
        return super().loss(batch) * self.seen + (self.precise[self.order] - self.average).square().sum()

    def end_task(self, train):
        self.tasks = torch.tensor(2**40 + self.tasks_done)


class PathIntegral(Base):
    """Reads the gradients after each step, as Synaptic Intelligence does."""

    def prepare(self):
        self.register_buffer("total", torch.zeros(()))

    def after_step(self, batch):
        self.total += sum(each.grad.square().sum() for each in self.parameters() if each.grad is not None)


KINDS = [
    *(Pretrained, FrozenAfterOneTask, FrozenForTheSecondTask, ThawedInMidTask, Teacher, CopiesThatLearn),
    *(WholeAsTeacher, ModesPutBack, OwnTrain, Lazy, SometimesUsed, Cosine, OddTensors, PathIntegral),
]


def flags(model):
    return {name: parameter.requires_grad for name, parameter in model.named_parameters()}


@pytest.mark.parametrize("kind", KINDS)
def test_training_resuming_and_loading_match_a_plain_loop(kind, tmp_path):
    ours, plain, loaded = train(kind), train_plainly(kind), train_with_restarts(kind, tmp_path)
    torch.testing.assert_close(tensors_of(ours), tensors_of(plain), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(tensors_of(loaded), tensors_of(ours), atol=0, rtol=0)
    assert flags(ours) == flags(plain) == flags(loaded)
    assert not any(module.training or "train" in vars(module) for module in (*ours.modules(), *loaded.modules()))


def test_hooks_run_in_eval_mode_and_the_whole_models_mode_is_the_loops():
    class Switching(Pretrained):
        def begin_task(self, train):
            assert not any(module.training for module in self.modules())
            self.train() if self.tasks_done else self.eval()

    torch.testing.assert_close(tensors_of(train(Switching)), tensors_of(train(Pretrained)), atol=0, rtol=0)


class LazyOnce(Base):
    def prepare(self):
        self.net[0] = nn.LazyLinear(4)


@pytest.mark.parametrize(("kind", "compiled"), [(LazyOnce, "yes"), (OddTensors, "yes"), (Lazy, "no: a lazy layer")])
def test_the_compilers_trial_step_leaves_no_trace(kind, compiled, monkeypatch):
    monkeypatch.setattr("bench.compilation.compiled", lambda loss: loss)
    torch.testing.assert_close(tensors_of(train(kind, compile="on")), tensors_of(train(kind)), atol=0, rtol=0)
    trainer = start(kind, compile="on")
    run_together([trainer.learn(task(WORLD))], CPU)
    (note,) = trainer.position.notes["compiled"]
    assert note.startswith(compiled)


@pytest.mark.parametrize(("kind", "reason"), [(Cosine, "Python number"), (OddTensors, "replaces seen")])
def test_what_a_graph_would_freeze_is_refused_before_any_capture(kind, reason, monkeypatch):
    def first_trial_step(step, *_):
        step()
        raise NotCapturable("it went on to capture")

    class NoImages:
        def batch(self, step, steps):
            return Batch(None, None, None, step, steps)

    monkeypatch.setattr(stepper_module, "CapturedStep", first_trial_step)
    stepper = Stepper(kind(Settings(), WORLD), NoImages(), STEPS, 0, Engine(CPU))
    stepper._capture(lambda: None)
    assert reason in stepper.notes["captured"]


class Viewing(nn.Module):
    def __init__(self, before):
        super().__init__()
        self.before, self.head = before, nn.LazyLinear(4)

    def forward(self, x):
        x.view(len(x), -1)
        return Gaussian(*self.head(self.before(x).view(len(x), -1)).chunk(2, -1))


@pytest.mark.parametrize("stock", [True, False])
def test_view_works_on_images_features_outputs_and_weights(stock):
    class Mine(OneVae):
        def make_vae(self):
            first = self.networks.shared_encoder() if stock else nn.Conv2d(3, 2, 3, 2)
            return Vae(self.networks, Viewing(first), self.networks.decoder(channels=[2048, 64, 2048, 2048, 2048]))

        def loss(self, batch):
            features = self.vae.decoder[:-1](torch.ones(1, 2)).view(-1)
            output = self.vae.decode(torch.ones(2, 2)).view(2, -1)
            weights = nn.utils.parameters_to_vector(self.vae.decoder.parameters())
            return super().loss(batch) + features.mean() + output.mean() + weights.mean()

    assert all(parameter.is_contiguous() for parameter in train(Mine, 1, world=COLOUR).parameters())


def test_channels_last_is_for_built_in_methods_and_those_that_ask():
    for kind in (OneVae, type("Mine", (OneVae,), {"channels_last": True})):
        assert not start(kind, world=COLOUR).method.vae.encoder[2].weight.is_contiguous()


@pytest.mark.parametrize(
    "decoder",
    [
        lambda: nn.Linear(2, 4).requires_grad_(False),
        lambda: nn.Linear(2, 4, bias=False),
        lambda: nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 4, bias=False)),
    ],
)
def test_a_decoders_start_leaves_a_frozen_or_inner_bias_alone(decoder):
    layers = decoder()
    before = copy.deepcopy(layers.state_dict())
    Networks(WORLD).start_at_mean(layers, torch.full(WORLD.shape, 0.9))
    torch.testing.assert_close(layers.state_dict(), before, atol=0, rtol=0)


def test_a_widened_layer_stays_frozen():
    layer = nn.Linear(2, 3, bias=False).requires_grad_(False)
    widen(layer, 1, 1)
    assert layer.weight.shape == (4, 3) and not layer.weight.requires_grad


def test_a_phase_keeps_a_generators_parameters():
    phase = Phase("once", nn.Linear(2, 2).parameters(), None)
    assert len(list(phase.parameters)) == len(list(phase.parameters)) == 2


def test_second_derivatives_and_per_image_gradients_of_the_likelihood():
    torch.manual_seed(0)
    pixels, x = OneVae(VaeSettings(), World(size=2)).pixels, torch.rand(3, 1, 2, 2).round()
    raw = torch.randn(3, 1, 2, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda raw: pixels.log_prob(raw, x.double()), raw)
    torch.testing.assert_close(torch.func.vmap(torch.func.grad(pixels.log_prob))(raw, x), x - raw.sigmoid())
