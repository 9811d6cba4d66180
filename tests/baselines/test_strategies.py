"""Each strategy, on a backbone whose right answer is known: it learns the mean of what it is shown."""

import numpy as np
import pytest
import torch
from torch import nn

from bench.baselines.backbones.autoregressive import Autoregressive
from bench.baselines.backbones.flow import Flow
from bench.baselines.backbones.gan import Gan
from bench.baselines.backbones.vae import VaeBackbone
from bench.baselines.finetune import Finetune as PlainFinetune
from bench.baselines.strategies.buffer import Buffer
from bench.baselines.strategies.ensemble import Ensemble
from bench.baselines.strategies.ewc import Ewc, empirical_fisher
from bench.baselines.strategies.references import Finetune
from bench.baselines.strategies.replay import Distil, Replay
from bench.data import Images
from bench.errors import BadInput
from bench.method import Ability, Adam, Backbone, Examples, Phase, Settings, World
from bench.method.base import abilities_of
from bench.methods.lineage import Lineage
from bench.running.combinations import combine
from bench.training import checkpoint
from bench.training.sharing import run_together
from bench.training.stepper import Engine, Stepper
from bench.training.trainer import Trainer

CPU = torch.device("cpu")
GREY = World(size=2, binary=False, epochs=20, batch_size=64, learning_rate=0.03)
LEVELS = (0.2, 0.4, 0.9)


class Mean(Backbone):
    name = "mean"

    def __init__(self, settings, world):
        super().__init__(settings, world)
        self.mean = nn.Parameter(torch.zeros(world.classes or 1))

    def loss(self, batch):
        return (batch.images - self.draw(len(batch.images), batch.labels)).square().mean() / 2

    def distillation_loss(self, batch, teacher, replayed):
        """The target is off by 0.3, so that a test can tell that it was used."""
        targets = (teacher.draw(len(replayed), None) + 0.3).where(replayed.view(-1, 1, 1, 1), batch.images)
        return self.loss(batch._replace(images=targets))

    def phases(self):
        return [Phase("mean", self.parameters(), self.loss, Adam(schedule=lambda progress: 1 - progress))]

    def draw(self, count, labels):
        return (self.mean if labels is None else self.mean[labels]).view(-1, 1, 1, 1).expand(count, *self.world.shape)

    def sample(self, count, labels=None):
        return self.draw(count, labels).detach()


def level(value, count=640, label=None, size=2):
    labels = None if label is None else np.full(count, label)
    return Images(np.full((count, 1, size, size), round(255 * value), np.uint8), labels)


def trainer_of(kind, world=GREY, folder=None, **settings):
    return Trainer(lambda: kind(kind.Settings(**settings), world), 0, Engine(CPU, "float32"), folder)


def learn(trainer, tasks):
    for task in tasks:
        run_together([trainer.learn(task)], CPU)
    return trainer.method


def taught(strategy, levels=LEVELS, **settings):
    return learn(trainer_of(combine(Mean, strategy), **settings), map(level, levels))


@pytest.mark.parametrize(("strategy", "expected"), [(Finetune, 0.9), (Replay, 0.5), (Buffer, 0.5), (Ensemble, 0.5)])
def test_every_task_so_far_has_an_equal_share(strategy, expected):
    model = taught(strategy)
    torch.manual_seed(0)
    assert model.sample(3000).mean().item() == pytest.approx(expected, abs=0.02)
    assert len(model.generators()) == (3 if strategy is Ensemble else 1)


def test_distil_takes_the_replayed_rows_targets_from_a_frozen_teacher_that_it_does_not_keep():
    model = taught(Distil, (0.2, 0.9))
    assert model.backbone.mean.item() == pytest.approx((0.2 + 0.3 + 0.9) / 2, abs=0.02)
    assert (model.teachers, model.past) == ((), None)
    assert [Distil.suits(backbone) for backbone in (Flow, Gan, VaeBackbone, Autoregressive)] == [True] + [False] * 3


class Halves(Mean):
    def loss(self, batch):
        half = super().loss(batch) / 2
        return {"one": half, "other": half}


class Pulled(Ewc):
    def loss(self, batch):
        return 2 * super().loss(batch) + self.backbone.mean.square().sum()


@pytest.mark.parametrize(
    ("strategy", "terms"), [(Distil, {"one", "other"}), (Ewc, {"one", "other", "ewc"}), (Pulled, set())]
)
def test_a_backbones_named_terms_change_no_weight_under_a_strategy(strategy, terms):
    whole, named = (
        trainer_of(combine(kind, strategy), GREY.model_copy(update={"epochs": 1})) for kind in (Mean, Halves)
    )
    first, second = (learn(trainer, [level(0.2, 128), level(0.9, 128)]).backbone.mean for trainer in (whole, named))
    assert first.item() == second.item() > 0
    assert {curve.term for curve in named.position.curves.curves} == {None, *terms}


def test_an_ensembles_old_members_stay_as_they_were():
    means = [member.mean.item() for member in taught(Ensemble).members]
    assert means == pytest.approx(LEVELS, abs=0.005)


def test_the_reservoir_holds_each_task_in_proportion_to_its_size():
    world = GREY.model_copy(update={"epochs": 1})
    trainer = trainer_of(combine(Mean, Buffer), world, capacity=1000)
    assert len(learn(trainer, [level(0.2, 500)]).images) == 500
    stored = learn(trainer, [level(0.4, 1500), level(0.8, 3000)]).images[:, 0, 0, 0]
    assert len(stored) == 1000
    assert (stored.unique(return_counts=True)[1] / 1000).tolist() == pytest.approx([0.1, 0.3, 0.6], abs=0.04)


def test_the_empirical_fisher_of_least_squares_is_the_squared_residual_times_x_squared():
    torch.manual_seed(0)
    layer, x = nn.Linear(4, 1).requires_grad_(False), torch.randn(50, 1, 2, 2)

    def loss(batch):
        return layer(batch.images.flatten(1)).square().mean() / 2

    expected = (layer(x.flatten(1)) * torch.cat([x.flatten(1), torch.ones(50, 1)], 1)).square().mean(0)
    torch.testing.assert_close(empirical_fisher(loss, list(layer.parameters()), Examples(x)), expected)
    assert not layer.weight.requires_grad


def test_ewc_settles_where_the_loss_and_the_penalty_balance():
    # Images of 0 and 0.4 have a mean of 0.2 and a Fisher of 0.04, so lambda = 75 pulls three times as hard as the loss.
    first = Images(np.concatenate([level(0, 320).pixels, level(0.4, 320).pixels]))
    model = learn(trainer_of(combine(Mean, Ewc), strength=75), [first, level(1)])
    assert model.backbone.mean.item() == pytest.approx((3 * 0.2 + 1) / 4, abs=0.01)


@pytest.mark.parametrize("strategy", [Replay, Buffer, Ensemble])
def test_a_conditional_backbone_keeps_each_class_and_recalls_no_unseen_one(strategy):
    trainer = trainer_of(combine(Mean, strategy), GREY.model_copy(update={"classes": 5}))
    model = learn(trainer, [level(value, label=label) for value, label in zip(LEVELS, (3, 0, 1), strict=True)])
    assert model.sample(3, torch.tensor([3, 0, 1])).mean((1, 2, 3)).tolist() == pytest.approx(LEVELS, abs=0.01)
    assert model.recall(200).labels.unique().tolist() == [0, 1, 3]
    assert all(draw(20).min() > 0.19 for draw in model.generators())


def noise(world, seed):
    random = np.random.default_rng(seed)
    labels = random.integers(0, 2, 16) + 2 * seed if world.classes else None
    return Images(random.integers(0, 256, (16, *world.shape), np.uint8), labels)


BINARY = World(size=6, hidden=8, latent=4, batch_size=8, epochs=2)
COLOUR = World(size=8, channels=3, binary=False, width=1 / 32, batch_size=8, epochs=2)
LABELLED = COLOUR.model_copy(update={"classes": 6})


@pytest.mark.parametrize(
    ("backbone", "strategy", "world", "settings"),
    [
        (Flow, Distil, LABELLED, {"conditional": True, "sampling_steps": 2}),
        (Flow, Buffer, LABELLED, {"conditional": True}),
        (Flow, Ewc, COLOUR, {"fisher_images": 2}),
        (Flow, Ensemble, COLOUR, {}),
        (Gan, Replay, BINARY, {}),
        (Gan, Ewc, BINARY, {"fisher_images": 2}),
        (VaeBackbone, Ensemble, BINARY, {}),
        (Autoregressive, Replay, BINARY.model_copy(update={"epochs": 4}), {}),
    ],
)
def test_a_restart_inside_a_task_changes_no_bit(backbone, strategy, world, settings, tmp_path, monkeypatch):
    kind, tasks = combine(backbone, strategy), [noise(world, seed) for seed in range(3)]
    unbroken = checkpoint.tensors_of(learn(trainer_of(kind, world, **settings), tasks))
    broken, advance = trainer_of(kind, world, tmp_path, **settings), Stepper.advance
    learn(broken, tasks[:1])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(checkpoint.Timer, "due", lambda _: True)
        patch.setattr(Stepper, "advance", lambda self, count: advance(self, count) if self.done < 2 else 1 / 0)
        learn(broken, tasks[1:])
    assert (tmp_path / checkpoint.PROGRESS_FILE).exists()
    model = learn(trainer_of(kind, world, tmp_path, **settings), tasks[1:])
    torch.testing.assert_close(checkpoint.tensors_of(model), unbroken, rtol=0, atol=0)
    assert model.sample(5).shape == (5, *world.shape)


@pytest.mark.parametrize(
    ("backbone", "plain", "tasks"), [(VaeBackbone, PlainFinetune, 2), (Autoregressive, Lineage, 1)]
)
def test_a_backbone_trains_as_the_method_that_it_comes_from(backbone, plain, tasks):
    combined, alone = trainer_of(combine(backbone, Finetune), BINARY), trainer_of(plain, BINARY)
    if plain is Lineage:
        # Lineage builds its node in `grow`, from other random numbers.
        start = combined.method.backbone.nodes[0].state_dict()
        alone.method.grow = lambda plan: (
            Lineage.grow(alone.method, plan),
            alone.method.nodes[0].load_state_dict(start),
        )
    first, second = (learn(each, [noise(BINARY, seed) for seed in range(tasks)]) for each in (alone, combined))
    torch.testing.assert_close(list(first.parameters()), list(second.parameters()), rtol=0, atol=0)
    assert abilities_of(first) == abilities_of(second)


def test_a_method_claims_only_what_its_backbone_can_do():
    def abilities(backbone, world, **settings):
        return abilities_of(trainer_of(combine(backbone, Ensemble), world, **settings).method)

    assert abilities(Gan, BINARY) == abilities(Flow, COLOUR) == abilities(Flow, LABELLED) == {Ability.SAMPLE}
    assert abilities(Flow, LABELLED, conditional=True) == {Ability.SAMPLE, Ability.SAMPLE_CLASS}
    assert abilities(Autoregressive, BINARY) == {Ability.SAMPLE, Ability.DENSITY}


class Crowded(Settings):
    capacity: int = 1


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"Settings": Crowded}, "both have a setting 'capacity'"),
        ({"loss": Backbone.loss}, "must define loss"),
        ({"sample": Backbone.sample}, "must define loss"),
        ({"grow": lambda self, plan: None}, "No strategy would call Odd.grow"),
        ({"presets": {"big": {}}}, "cannot have presets"),
    ],
)
def test_a_backbone_that_would_not_work_as_written_is_refused(members, message):
    with pytest.raises(BadInput, match=message):
        combine(type("Odd", (Mean,), {"name": "odd", **members}), Buffer)
