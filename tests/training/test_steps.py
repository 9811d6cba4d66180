import copy

import numpy as np
import pytest
import torch

from bench.baselines.finetune import Finetune
from bench.data import Images
from bench.method import Adam, Examples, Lesson, Phase, VaeSettings, World, critic_loss, equal_shares
from bench.networks.pixels import pixels_of
from bench.training.feed import Feed, TaskImages
from bench.training.seeds import reseed
from bench.training.stepper import Engine, Stepper

CPU = torch.device("cpu")


def feed_of(world, count=32, lesson=None):
    pixels = np.random.default_rng(0).integers(0, 256, (count, *world.shape), np.uint8)
    return Feed(TaskImages(Images(pixels), world, CPU), lesson or Lesson())


@pytest.mark.parametrize("world", [World(batch_size=8), World(size=32, binary=False, width=1 / 32, batch_size=8)])
def test_steps_equal_a_plain_loop_with_adamw(world):
    torch.manual_seed(0)
    ours = Finetune(VaeSettings(), world).to(memory_format=torch.channels_last)
    plain, feed = copy.deepcopy(ours), feed_of(world)
    feed.shuffle()
    adam = Adam(1e-3, (0.8, 0.9), 1e-4, weight_decay=0.1, clip_norm=5, schedule=lambda progress: 1 - progress)
    ours.phases = lambda: [Phase("vae", ours.parameters(), ours.loss, adam)]
    stepper = Stepper(ours, feed, 4, 7, Engine(CPU, "float32"))
    stepper.start()
    stepper.advance(4)
    optimiser = torch.optim.AdamW(plain.parameters(), betas=(0.8, 0.9), eps=1e-4, weight_decay=0.1)
    for step in range(4):
        reseed(7 + step, CPU)
        optimiser.zero_grad()
        plain.loss(feed.batch(torch.tensor(step), 4)).backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), 5)
        optimiser.param_groups[0]["lr"] = 1e-3 * (1 - step / 4)
        optimiser.step()
    torch.testing.assert_close(list(ours.parameters()), list(plain.parameters()), atol=2e-5, rtol=1e-4)


def test_an_epoch_holds_each_real_and_replayed_image_once():
    world = World(size=2, binary=False, batch_size=4, epochs=3)
    lesson = Lesson(lambda count: Examples(torch.zeros(count, 1, 2, 2), codes=torch.arange(count)), 8)
    feed = feed_of(world, 12, lesson)
    feed.shuffle()
    codes = torch.cat([feed.batch(torch.tensor(step), feed.steps).codes for step in range(5)])
    assert feed.steps == 15
    assert codes.sort().values.tolist() == [-1] * 12 + list(range(8))


def test_training_pixels_are_bernoulli_in_their_grey_level():
    torch.manual_seed(0)
    levels = torch.tensor([0, 1, 51, 128, 254, 255], dtype=torch.uint8)
    shares = pixels_of(World()).from_bytes(levels.repeat(200_000, 1)).mean(0)
    assert shares[0] == 0 and shares[-1] == 1
    assert ((shares - levels / 255).abs() <= 4 * (shares * (1 - shares) / 200_000).sqrt()).all()


def test_a_finished_task_cannot_be_read():
    task = TaskImages(Images(np.zeros((4, 1, 28, 28), np.uint8)), World(), CPU)
    task.close()
    with pytest.raises(RuntimeError, match="past task"):
        task.draw(1)


def test_equal_shares_are_equal_when_the_batch_does_not_divide():
    torch.manual_seed(0)
    sources = [lambda count, value=value: Examples(torch.full((count, 1), value)) for value in range(3)]
    batches = [equal_shares(sources, 4) for _ in range(500)]
    assert all(batch.images[:, 0].equal(batch.codes) for batch in batches)
    assert (torch.cat([batch.codes for batch in batches]).bincount() / 2000).tolist() == pytest.approx(
        [1 / 3] * 3, abs=0.02
    )


def test_the_penalty_is_on_each_samples_whole_gradient():
    real, fake = torch.ones(5, 3, 4, 4), torch.zeros(5, 3, 4, 4)
    loss = critic_loss(lambda x: 0.5 * x.sum((1, 2, 3)), real, fake)
    assert loss.item() == pytest.approx(-24 + 10 * (0.5 * 48**0.5 - 1) ** 2)


def test_a_gated_parameter_follows_a_plain_adam_that_skips_its_closed_steps():
    torch.manual_seed(0)
    world = World(size=2, binary=False, hidden=4, latent=2, batch_size=8)
    ours = Finetune(VaeSettings(), world)
    plain, feed, gate = copy.deepcopy(ours), feed_of(world), torch.tensor(True)
    feed.shuffle()

    def loss(batch):
        gate.copy_(batch.step % 3 == 1)
        return ours.loss(batch)

    adam = Adam(1e-2, (0.8, 0.9), 1e-4, gates=dict.fromkeys(ours.vae.decoder.parameters(), gate))
    ours.phases = lambda: [Phase("vae", ours.parameters(), loss, adam)]
    stepper = Stepper(ours, feed, 6, 7, Engine(CPU, "float32"))
    stepper.start()
    stepper.advance(6)
    optimiser = torch.optim.Adam(plain.parameters(), 1e-2, (0.8, 0.9), 1e-4)
    for step in range(6):
        reseed(7 + step, CPU)
        optimiser.zero_grad()
        plain.loss(feed.batch(torch.tensor(step), 6)).backward()
        if step % 3 != 1:
            plain.vae.decoder.zero_grad()
        optimiser.step()
    torch.testing.assert_close(list(ours.parameters()), list(plain.parameters()), atol=2e-5, rtol=1e-4)
