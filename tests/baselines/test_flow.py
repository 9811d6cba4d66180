"""The flow's loss and sampler, against Gaussian images, whose best prediction and paths have closed forms."""

import pytest
import torch
from torch import nn

from bench.baselines.backbones.flow import Flow, FlowSettings
from bench.method import Batch, UNet, World

WORLD = World(size=8, binary=False, width=1 / 32)
MEAN, SPREAD = 0.2, 0.15


class Posterior(nn.Module):
    def forward(self, x, time, labels):
        t = time.view(-1, 1, 1, 1)
        return MEAN + t * SPREAD**2 / (t**2 * SPREAD**2 + (1 - t) ** 2) * (x - t * MEAN)


def flow(world=WORLD, network=None, **settings):
    model = Flow(FlowSettings(**settings), world)
    model.network = network or model.network
    return model


def batch_of(images):
    return Batch(images, None, None, torch.tensor(0), 1000)


@pytest.mark.parametrize(("pixel_range", "scale", "shift"), [((0, 1), 0.5, 0.5), ((-1, 1), 1, 0)])
def test_the_sampler_reaches_the_end_of_the_exact_path_at_second_order(pixel_range, scale, shift):
    def error(steps):
        model = flow(WORLD.model_copy(update={"pixel_range": pixel_range}), Posterior(), sampling_steps=steps)
        torch.manual_seed(0)
        exact = shift + scale * (MEAN + SPREAD * torch.randn(4, *WORLD.shape))
        torch.manual_seed(0)
        return (model.sample(4) - exact).abs().max().item()

    assert error(16) < 0.02 * scale
    assert error(128) < error(32) / 10


def test_the_loss_is_half_the_squared_error_of_the_velocity():
    model, images = flow(network=Posterior()), torch.rand(8, *WORLD.shape, generator=torch.manual_seed(0))
    torch.manual_seed(1)
    time, noise = torch.randn(8).sigmoid(), torch.randn_like(images)
    t, ends = time.view(-1, 1, 1, 1), 2 * images - 1
    x = (1 - t) * noise + t * ends
    velocity = (model.network(x, time, None) - x) / (1 - t)
    torch.manual_seed(1)
    torch.testing.assert_close(model.loss(batch_of(images)), (velocity - (ends - noise)).square().sum() / 16)


def test_distilling_oneself_costs_nothing_on_the_replayed_rows_alone():
    model, batch = flow(network=Posterior()), batch_of(torch.rand(4, *WORLD.shape))

    def seeded(loss, *arguments):
        torch.manual_seed(0)
        return loss(batch, *arguments).item()

    first = torch.tensor([True, True, False, False])
    parts = [seeded(model.distillation_loss, model, replayed) for replayed in (first, ~first, first | True)]
    assert parts[0] + parts[1] == pytest.approx(seeded(model.loss)) and min(parts[:2]) > parts[2] == 0


@torch.no_grad()
def test_a_task_ends_at_the_moving_average_and_keeps_no_second_copy():
    model = flow(averaging=0.9)
    start = [weight.clone() for weight in model.parameters()]
    model.begin_task(None)
    (phase,) = model.phases()
    for _ in range(2):
        for weight in model.parameters():
            weight += 1
        phase.after_step(batch_of(None))
    model.end_task(None)
    torch.testing.assert_close(list(model.parameters()), [weight + 0.9 * 0.1 + 0.1 * 2 for weight in start])
    assert model.average.numel() == 0


def test_the_network_reads_its_time_and_its_class():
    torch.manual_seed(0)
    network, x = UNet(WORLD, classes=3), torch.randn(1, *WORLD.shape).expand(3, -1, -1, -1)
    for weight in network.parameters():
        nn.init.normal_(weight, std=0.1)
    usual, later, other = network(x, torch.tensor([0.1, 0.9, 0.1]), torch.tensor([0, 0, 2]))
    assert usual.shape == WORLD.shape
    assert min((usual - later).abs().max(), (usual - other).abs().max()) > 1e-4


@pytest.mark.parametrize(
    ("changes", "conditional", "reason"),
    [({"binary": True}, False, "continuous"), ({}, True, "no classes")],
)
def test_it_refuses_images_that_it_cannot_learn(changes, conditional, reason):
    assert reason in Flow.refusal(FlowSettings(conditional=conditional), WORLD.model_copy(update=changes))
