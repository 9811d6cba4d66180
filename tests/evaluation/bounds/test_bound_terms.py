"""Each term on cases whose value is known."""

import math

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

from bench.data import Images, TaskData
from bench.evaluation.bounds import discrepancy, terms
from bench.evaluation.bounds.generations import Effort, Generations
from bench.evaluation.bounds.likelihood import likelihood_terms
from bench.evaluation.bounds.losses import Squared, ZeroOne
from bench.evaluation.bounds.samples import Sample, mix
from bench.method import Gaussian, Method, Vae, World
from bench.training.sharing import run_together
from bench.training.stepper import Engine

PIXELS = 784


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def linear_gap(first, second):
    return discrepancy.held_out_gap(discrepancy.linear_witness, first, second)


def half_space_gap(first, second):
    return discrepancy.held_out_gap(discrepancy.half_space_witness, first, second)


@pytest.mark.parametrize("seed", range(3))
def test_discrepancy_reaches_the_spectral_norm(seed):
    torch.manual_seed(seed)
    size, count = 24, 40_000
    maps, centres = torch.randn(2, size, size) / 20, torch.rand(2, size) / 5
    first, second = (torch.randn(count, size) @ a.T + mean for a, mean in zip(maps, centres, strict=True))
    moments = [(a @ a.T + mean.outer(mean)).numpy() for a, mean in zip(maps, centres, strict=True)]
    closed_form = np.linalg.norm(moments[0] - moments[1], 2) / size
    assert 0.95 * closed_form < linear_gap(first, second) < 1.05 * closed_form
    assert 0.95 * closed_form < linear_gap(second, first) < 1.05 * closed_form


@pytest.mark.parametrize(("gap", "floor"), [(linear_gap, 0.002), (half_space_gap, 0.03)])
def test_discrepancy_is_near_zero_without_a_shift_and_grows_with_one(gap, floor):
    first, second = torch.rand(2, 4000, 50) * 0.6
    gaps = [gap(first, second + shift) for shift in (0, 0.02, 0.04, 0.08)]
    assert 0 <= gaps[0] < floor
    assert 5 * floor < gaps[1] < gaps[2] < gaps[3]


def test_memorising_the_fitted_rows_opens_no_gap():
    first, second = torch.rand(2, 400, 300)
    witness = discrepancy.half_space_witness(first, second)
    assert witness(first).mean() - witness(second).mean() > 0.35
    assert half_space_gap(first, second) < 0.1


def test_half_spaces_find_the_total_variation_of_two_gaussians():
    first, second = torch.randn(2, 20_000, 10)
    mixing = torch.randn(10, 10) + 3 * torch.eye(10)
    second[:, 0] += 1.5
    assert half_space_gap(first @ mixing, second @ mixing) == pytest.approx(2 * stats.norm.cdf(0.75) - 1, abs=0.015)


def test_sampling_slack_is_equation_3():
    slack = discrepancy.sampling_slack(discrepancy.linear_complexity, torch.ones(100, 4), torch.zeros(400, 4))
    assert slack == pytest.approx(8 * 0.1 + 3 * math.sqrt(math.log(80) / 200) + 3 * math.sqrt(math.log(80) / 800))
    assert discrepancy.half_space_complexity(torch.zeros(1000, 9)) == pytest.approx(0.33482, abs=1e-5)
    assert discrepancy.half_space_complexity(torch.zeros(5, 9)) == 1


def grey(level, count=4, labels=None):
    return Sample(torch.full((count, 1, 28, 28), round(255 * level), dtype=torch.uint8), labels)


class Constant(nn.Module):
    def __init__(self, output):
        super().__init__()
        self.output = nn.Parameter(output)

    def forward(self, x):
        return self.output.expand(len(x), *self.output.shape)


def paints(level):
    return Constant(torch.full((1, 28, 28), level).logit())


class Blind(Method):
    """Paints 0.5 whatever it is shown. Its posterior is N(first pixel, 1) in one dimension."""

    def __init__(self, world, copies=1):
        super().__init__(None, world)

        def encode(x):
            return Gaussian(x[:, 0, 0, :1], torch.zeros(len(x), 1))

        self.parts = [Vae(self.networks, encode, Constant(torch.zeros(1, 28, 28)))] * copies

    def components(self):
        return self.parts

    def classify(self, x):
        return torch.eye(3)[0].expand(len(x), 3)


def compare(loss, sides, pairs):
    method, rivals = Blind(loss.world), {key: side.best for key, side in sides.items()}
    scored = {key: terms.scores(loss, method, side.sample, rivals, 1) for key, side in sides.items()}
    return terms.Comparisons(loss, scored, {(a, b): terms.distance(loss, sides[a], sides[b]) for a, b in pairs})


def test_squared_loss_terms_by_hand():
    sides = {
        "test": terms.Side(grey(0.8), paints(0.7)),
        "train": terms.Side(grey(1.0), paints(0.7)),
        "replay": terms.Side(grey(0.2), paints(0.3)),
    }
    loss = Squared(World(binary=False, variance=0.25, latent=1))
    compared = compare(loss, sides, [("test", "train"), ("train", "replay"), ("test", "replay")])
    found = compared.of_task(list(sides))
    constant = PIXELS / 2 * math.log(2 * math.pi * 0.25)
    source_nelbo, price = PIXELS * 0.09 / 0.5 + constant + 0.02, 0.6 + 0.17
    expected = {
        "target_risk": 0.3**2,
        "source_risk": 0.3**2,
        "source_disagreement": 0.2**2,
        "discrepancy": 0,
        "discrepancy_max": 0.8**2 - 0.2**2,
        "optimal_risk": 0.1**2 + 0.4**2,
        "bound": 0.04 + price,
        "bound_chain": 0.04 + (1 - 0.64 + 0.01) + (1 - 0.04 + 0.09 + 0.16),
        "kl_gap": 0.32 - 0.02,
        "source_nelbo": source_nelbo,
        "target_nelbo": source_nelbo + 0.3,
        "lelbo": source_nelbo + 0.3 + PIXELS * price / 0.5,
        "generations": 1,
        "bound_held": 1,
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-4, abs=1e-6)
    other = found | {"bound": 0, "bound_chain": 0, "lelbo": 0}
    overall = compared.of_all("test", "replay", [found, other])
    assert overall["bound_chain"] == found["bound_chain"] / 2
    assert (overall["bound_tasks"], overall["lelbo_tasks"]) == (found["bound"] / 2, found["lelbo"] / 2)


def test_a_failed_inequality_is_reported_as_it_is():
    """Squared loss has no triangle inequality: 0.5 to 0.75 to 1 costs half of 0.5 to 1."""
    side = terms.Side(grey(1.0), paints(0.75))
    compared = compare(Squared(World(binary=False, latent=1)), {"a": side, "b": side}, [("a", "b")])
    found = compared.of_task(["a", "b"])
    assert (found["target_risk"], found["bound"], found["bound_held"]) == pytest.approx((0.25, 0.125, 0), abs=1e-6)


def test_classification_terms_by_hand():
    class ByBrightness(nn.Module):
        def forward(self, x):
            return torch.eye(3)[(x[:, 0, 0, 0] > 0.5).long()]

    target = terms.Side(grey(1.0, labels=torch.tensor([0, 1, 2, 2])), Constant(torch.eye(3)[2]))
    source = terms.Side(grey(0.0, labels=torch.tensor([0, 0, 0, 1])), ByBrightness())
    compared = compare(ZeroOne(World(binary=False, classes=3)), {"t": target, "s": source}, [("t", "s")])
    found = compared.of_task(["t", "s"])
    expected = {"target_risk": 0.75, "source_risk": 0.25, "source_disagreement": 0, "discrepancy": 1}
    expected |= {"discrepancy_max": 1, "optimal_risk": 0.5 + 1, "bound": 2.5}
    assert {key: found[key] for key in expected} == expected
    assert "target_nelbo" not in found


def test_importance_samples_close_the_gap_and_a_mixture_pays_for_its_choice():
    world, x = World(latent=1), torch.ones(300, 1, 28, 28)
    exact = PIXELS * math.log(2)
    assert likelihood_terms(Blind(world), x, 1)["nelbo"].mean() == pytest.approx(exact + 0.5, abs=1e-3)
    assert likelihood_terms(Blind(world), x, 50)["nelbo"].mean() == pytest.approx(exact + 0.017, abs=0.04)
    mixture = likelihood_terms(Blind(world, copies=2), x, 1)
    assert mixture["nelbo"].mean() == pytest.approx(exact + 0.5 + math.log(2), abs=1e-3)
    assert mixture["kl"].mean() == pytest.approx(0.5 + math.log(2), abs=1e-5)


def test_a_mixture_keeps_its_proportions_whatever_the_sizes():
    mixed = mix([grey(0, 1000), grey(1, 30)], [2, 1], most=500)
    assert (mixed.size, (mixed.stored[:, 0, 0, 0] > 0).sum()) == (90, 30)
    assert mix([grey(0, 1000), grey(1, 1000)], [1, 1], most=500).size == 500


def test_replay_is_sorted_by_task_and_each_side_gets_a_model_that_fits_it():
    def halves(left, right):
        return torch.tensor([left, right], dtype=torch.uint8).repeat_interleave(14).repeat(20, 1, 28, 1)

    sets = [Images(pixels.numpy()) for pixels in (halves(220, 30), halves(30, 220))]
    tasks, device = [TaskData(str(k), each, each, "", (0, 1)) for k, each in enumerate(sets)], torch.device("cpu")
    loss = Squared(World(binary=False, hidden=64, latent=8))
    generations = Generations(tasks, loss, Effort(points=1, images=40, steps=120, samples=1), 0, Engine(device))
    faded = halves(170, 30)
    for task, source in enumerate([Sample(halves(220, 30)), Sample(torch.cat([halves(30, 220), faded]))]):
        generations.open_stage(task + 1, [task], {0}, None)
        run_together([generations.follow(source, lambda source=source: source, 0)], device)
    sides = generations.sides()
    assert sides[generations.ledger.chains[0][1]].stored.equal(faded)
    for key in ("source", "target", *generations.ledger.chains[0]):
        side = terms.Side(sides[key], generations.models[key])
        assert terms.distance(loss, side, side).optimal_risk < 0.005  # the fading alone costs 0.019
