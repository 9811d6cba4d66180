from functools import cache

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from bench.data import Images
from bench.method import Ability, Lesson, Networks, World, label
from bench.precision import autocast
from bench.running import registry
from bench.training.feed import TaskImages
from bench.training.sharing import run_together
from bench.training.stepper import Engine
from bench.training.trainer import Trainer

CPU = torch.device("cpu")
REPLAYING = ["d-ts-kfd", "d-ts-nll", "lgm", "be-stu", "lgan", "mergan", "ts-ewc", "curl"]
LABELS_ONLY = ["lgan", "mergan", "ewc", "ts-ewc", "curl"]
WORLD = World(
    size=4,
    binary=False,
    variance=0.05,
    classes=2,
    latent=2,
    hidden=16,
    width=1 / 4,
    batch_size=32,
    epochs=12,
    learning_rate=5e-3,
    kds_images=64,
    thresholds={"kfd": 0, "nll": 0},
)


def bars(task, count=256, seed=0):
    """In task 0 the class is the place of a faint left bar. In task 1 the left bar lies and a right bar tells."""
    labels = np.arange(count) % 2
    pixels = np.random.default_rng(seed).integers(0, 30, (count, 1, 4, 4), np.uint8)
    for (image,), y in zip(pixels, labels, strict=True):
        image[3 * (y ^ task), :2] = 255 if task else 150
        image[1 + y, 2:] = 255 * task
    return Images(pixels, labels)


def trainer_of(name, world=WORLD, folder=None, **settings):
    entry = registry.find(name)
    chosen = entry.kind.Settings(**entry.preset, **settings)
    return Trainer(lambda: entry.kind(chosen, world), 0, Engine(CPU), folder, extractor=lambda x: x.flatten(1))


def learn(trainer, *tasks):
    for task in tasks:
        run_together([trainer.learn(task)], CPU)
    return trainer.method


def accuracy(model, task):
    test = bars(task, seed=1)
    guesses = model.classify(model.pixels.from_bytes(torch.from_numpy(test.pixels))).argmax(1)
    return (guesses.numpy() == test.labels).mean()


@cache
def accuracies(name):
    model = learn(trainer_of(name), bars(0), bars(1))
    return accuracy(model, 0), accuracy(model, 1)


@pytest.mark.parametrize("name", REPLAYING)
def test_replay_keeps_the_first_task_far_better_than_finetune(name):
    first, second = accuracies(name)
    assert first > accuracies("finetune")[0] + 0.6
    assert second > 0.9


def test_ewc_holds_the_first_task_only_with_its_penalty():
    # Longer training on so easy a task saturates the softmax, and the Fisher vanishes.
    brief = WORLD.model_copy(update={"epochs": 2})
    free, held = (learn(trainer_of("ewc", brief, strength=strength), bars(0), bars(1)) for strength in (0, 1e6))
    assert accuracy(held, 0) > accuracy(free, 0) + 0.6


def test_exactly_the_methods_of_table_5_and_the_references_take_labels():
    unlabelled = World()
    for name in [*REPLAYING, "ewc", "finetune", "joint", "be", "lts", "degm", "elbo-gr", "limix", "cn-dpm"]:
        entry = registry.find(name)
        settings = entry.kind.Settings(**entry.preset)
        classifies = name in [*REPLAYING, "ewc", "finetune", "joint"]
        assert (Ability.CLASSIFY in entry.kind.abilities(settings, WORLD)) == classifies, name
        assert ("labels" in (entry.kind.refusal(settings, unlabelled) or "")) == (name in LABELS_ONLY), name


@pytest.mark.parametrize("name", [*REPLAYING, "ewc"])
def test_a_restart_between_tasks_changes_no_weight(name, tmp_path):
    world, tasks = WORLD.model_copy(update={"epochs": 1}), [bars(task % 2, 64) for task in range(3)]
    unbroken = learn(trainer_of(name, world), *tasks)
    learn(trainer_of(name, world, tmp_path), *tasks[:2])
    restarted = learn(trainer_of(name, world, tmp_path), tasks[2])
    torch.testing.assert_close(restarted.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


def test_a_reused_expert_replays_with_its_solvers_labels():
    world = WORLD.model_copy(update={"epochs": 1, "replay_scale": 0.001})
    trainer = trainer_of("d-ts-nll", world, threshold=1e9)
    learn(trainer, bars(0, 64))
    lesson, feed = trainer.open_task(TaskImages(bars(1, 64), world, CPU))
    assert lesson != Lesson() and len(trainer.method.solvers) == 1
    assert len(feed.labels) == 64 + 50 and feed.labels.min() >= 0


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.seen.append((operation.__name__, [each.shape for each in args if isinstance(each, torch.Tensor)]))
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("name", [*REPLAYING, "ewc", "finetune"])
def test_every_step_runs_the_same_operations_in_bfloat16_and_reads_nothing_back(name, monkeypatch):
    # On a CPU alone, one_hot reads its input to check the range.
    monkeypatch.setattr(F, "one_hot", lambda values, count: (values[..., None] == torch.arange(count)).long())
    world = WORLD.model_copy(update={"epochs": 1})
    trainer = trainer_of(name, world)
    learn(trainer, bars(0, 64))
    _, feed = trainer.open_task(TaskImages(bars(1, 64), world, CPU, trainer.extractor))
    feed.shuffle()
    phases, traces = trainer.method.train().requires_grad_().phases(), []
    for step in torch.arange(2):
        with autocast("bfloat16", CPU), Operations() as trace:
            losses = [phase.loss(feed.batch(step, 2)) for phase in phases]
        traces.append(trace.seen)
        assert all(loss.dtype == torch.float32 and loss.isfinite() for loss in losses)
    assert traces[0] == traces[1]
    waits = ("_local_scalar_dense", "nonzero", "lift_fresh", "multinomial", "masked_select")
    assert not [operation for operation, _ in traces[0] if operation.startswith(waits)]


@pytest.mark.parametrize("size", [1, 7, 28, 32])
def test_the_classifier_takes_any_size_and_labels_without_dropout(size):
    torch.manual_seed(0)
    classifier = Networks(World(size=size, classes=10, width=1 / 8)).classifier()
    images = 10 * torch.randn(32, 1, size, size)
    guesses = label(classifier.train(), images).labels
    assert classifier.training
    assert torch.equal(guesses, classifier.eval()(images).argmax(1))


def test_the_labelled_students_components_decode_their_own_class_and_code():
    model = learn(trainer_of("d-ts-nll", WORLD.model_copy(update={"epochs": 1})), bars(0, 64), bars(1, 64))
    codes = [component.one_hot.tolist() for component in model.components()]
    assert codes == [[1, 0, 1, 0], [0, 1, 1, 0], [1, 0, 0, 1], [0, 1, 0, 1]]
    x = torch.rand(8, 1, 4, 4)
    assert torch.equal(model.choose(x) % 2, model.classify(x).argmax(1))
    assert model.rate(x).isfinite().all()


@torch.no_grad()
def test_mergan_draws_the_task_that_it_is_asked_for():
    model = learn(trainer_of("mergan"), bars(0), bars(1))
    right_bars = [model.generate(model.generator, 200, task).images[:, 0, 1:3, 2:].mean() for task in (0, 1)]
    assert right_bars[0] < 0.15 and right_bars[1] > 0.35
