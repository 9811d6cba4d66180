"""Teachers must draw their task, and experts must keep theirs."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from bench.data import Images
from bench.kernels.sample import fashion
from bench.method import NOISE_INPUTS, GanRecipe, GanSettings, Networks, World
from bench.metrics import frechet_distance
from bench.running import registry
from bench.training.sharing import run_together
from bench.training.stepper import Engine
from bench.training.trainer import Trainer

CPU = torch.device("cpu")
WORLD = World(size=32, channels=3, binary=False, width=1 / 8, batch_size=16, learning_rate=1e-3, epochs=5)
TEACHERS = {"d-ts-nll": None, "lts": None, "lgan": 2, "mergan": 2}
TROUSER, SNEAKER = 1, 7


def clothes(*classes):
    """Faint, on tinted grounds: like house numbers, which are the hardest for a small GAN."""
    pixels, labels = fashion("train")
    rows = np.concatenate([np.flatnonzero(labels == label)[:480] for label in classes])
    padded = np.pad(pixels[rows], ((0, 0), (0, 0), (2, 2), (2, 2)))
    rng = np.random.default_rng(0)
    grounds = rng.integers(50, 120, (len(rows), 1, 1, 1)) + rng.integers(0, 30, (len(rows), 3, 1, 1))
    return Images((grounds + padded // 4).astype(np.uint8), np.arange(len(classes)).repeat(480))


def trainer_of(name, changes, **settings):
    entry, world = registry.find(name), WORLD.model_copy(update=changes)
    return Trainer(
        lambda: entry.kind(entry.kind.Settings(**entry.preset, **settings), world), 0, Engine(CPU, "float32")
    )


def learn(trainer, task):
    run_together([trainer.learn(task)], CPU)
    return torch.from_numpy(task.pixels) / 255


@pytest.mark.parametrize("name", TEACHERS)
@torch.no_grad()
def test_a_teacher_draws_its_task(name):
    """These score 0.4 to 0.7. With `recipe="paper"`, which draws scribbles at this rate, they score 0.9 to 2.1."""
    trainer = trainer_of(name, {"classes": TEACHERS[name]})
    phases = trainer.method.phases
    trainer.method.phases = lambda: phases()[:2]  # The critic and the generator.
    real = learn(trainer, clothes(TROUSER, SNEAKER))
    fake = trainer.method.generators()[0](300)
    a, b = (F.avg_pool2d(x, 2).flatten(1) for x in (fake, real))
    assert frechet_distance(a, b) / b.var(0).sum() < 0.85


@torch.no_grad()
def test_an_old_expert_sits_out_a_batch_that_is_mostly_anothers():
    trainer = trainer_of("cn-dpm", {"size": 16, "channels": 1, "hidden": 32, "latent": 4}, log_alpha=-1e9)
    model, dark = trainer.method, np.zeros((64, 1, 16, 16), np.uint8)
    model.grow({"action": "start", "memory": 8, "sleep_steps": 1})
    for shade in (0.0, 1.0):
        model.grow({"action": "sleep"})
        model.networks.start_at_mean(model.experts[-1].decoder, torch.full((1, 16, 16), shade))
    model.grow({"action": "wake", "log_alpha": -1e9})
    model.tasks_done = trainer.position.tasks_done = 1
    before = [torch.nn.utils.parameters_to_vector(expert.own_parameters()) for expert in model.experts]
    learn(trainer, Images(np.concatenate([dark[:2], 255 - dark])))
    after = [torch.nn.utils.parameters_to_vector(expert.own_parameters()) for expert in model.experts]
    assert [old.equal(new) for old, new in zip(before, after, strict=True)] == [True, False]
    assert model.experts[0].count > 8


@pytest.mark.parametrize("pixel_range", [(0, 1), (-1, 1)])
def test_a_generator_of_blank_images_is_pulled_back(pixel_range):
    world = WORLD.model_copy(update={"pixel_range": pixel_range})
    networks, recipe = Networks(world), GanRecipe(GanSettings(), world)
    generator, critic = networks.decoder(NOISE_INPUTS), networks.critic()
    generator[-1].bias.data.fill_(30)
    recipe.begin(generator, critic)
    assert (recipe.draw(generator, 4) == 1).all()
    recipe.generator_loss(critic, recipe.raw(generator, 4)).backward()
    assert (generator[-1].bias.grad > 1).all()


def test_each_task_has_a_new_critic_that_the_finished_model_lacks():
    networks, recipe = Networks(WORLD), GanRecipe(GanSettings(), WORLD)
    generator, critic, judges = networks.decoder(NOISE_INPUTS), networks.critic(outputs=3), []
    for _ in range(2):
        recipe.begin(generator, critic)
        judges.append(recipe.judge(critic))
        recipe.end(generator)
        assert not recipe.state_dict()
    first, second = (judge(torch.full((1, *WORLD.shape), 0.8)) for judge in judges)
    assert first.shape == (1, 3)
    assert not first.equal(second)
