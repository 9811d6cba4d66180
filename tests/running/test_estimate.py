"""Counts are checked against closed forms and real runs. Times come from stated speeds, and nothing is timed."""

import numpy as np
import pytest
import torch
from torch import nn

import bench
from bench import precision
from bench.errors import Problems
from bench.metrics import noise
from bench.metrics.extractors import RECIPES
from bench.running import estimate
from bench.running.estimate import rehearsal
from bench.running.estimate.counting import Counter, Term
from bench.running.estimate.extraction import EXTRACTORS
from bench.running.estimate.needs import needs_of, sizes_of
from bench.running.estimate.speeds import H100, Speed, this_processor
from bench.running.planning import Planner
from bench.spec.request import Request

OWN = """
import torch
from bench.method import OneVae

class Own(OneVae):
    name = "own"

    def begin_task(self, train):
        pixels = train.take(200).images.flatten(1)
        {line}
"""


@pytest.fixture(autouse=True)
def no_zeros_left_behind():
    """Some tests rehearse in this process, which the product never does."""
    precision._onednn_keeps_float32()
    yield
    noise._tables.cache_clear()


def planned(sequence, methods, **options):
    planner = Planner(Request(sequence, methods, **options), Problems())
    planner.problems.report()
    return planner


def needs(sequence, method, **options):
    (setup,) = planned(sequence, method, **options).setups
    return needs_of(setup, sizes_of(setup))


def products(count):
    return count[Term.DENSE :].sum()


def slow_processor(monkeypatch, seconds_a_call):
    seconds = np.eye(len(Term))[Term.CALLS] * seconds_a_call
    monkeypatch.setattr(estimate, "this_processor", lambda: Speed(seconds, seconds))


@pytest.mark.parametrize("passes_over", [True, False])
def test_counts_are_the_closed_forms(passes_over):
    with Counter(passes_over) as counter:
        network = nn.Sequential(nn.Conv2d(8, 16, 3, padding=1), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(4096, 5))
        x = torch.ones(10, 8, 16, 16)
        count = counter.count(lambda: network(x).sum().backward())
        assert network[0].weight.grad.any().item() != passes_over
        held, block = counter.held, torch.ones(1000, 1000) + 1
        assert (counter.held, counter.peak) == (held + 4_000_000, held + 8_000_000)
        del block
        assert counter.held == held
    assert count[Term.CONVOLVED] == 2 * (2 * 10 * 16**2 * 8 * 16 * 9)
    assert count[Term.DENSE] == 3 * (2 * 10 * 4096 * 5)


def test_steps_and_bytes_are_those_of_real_runs(tmp_path):
    options = {"budget": "smoke", "set": {"epochs": 2}, "out": tmp_path, "device": "cpu"}
    methods = "finetune,joint,elbo-gr,degm-2"
    records = bench.run("demo", methods, jobs=1, **options)
    for record, found in zip(records, estimate.needs_of_runs(planned("demo", methods, **options).runs()), strict=True):
        assert sum(steps for _, steps in found.steps) == record.final("steps", "all")
        assert found.disk == record.final("stored_bytes", "all")
    assert [record.final("steps", "all") for record in records] == [24, 24, 40, 24]


def test_tasks_after_the_rehearsed_ones_cost_what_rehearsing_them_gives(monkeypatch):
    extended = needs("s-f", "degm-2", budget="quick")
    monkeypatch.setattr(rehearsal, "REHEARSED_TASKS", 5)
    whole = needs("s-f", "degm-2", budget="quick")
    assert extended.disk == whole.disk
    assert products(extended.rest) == pytest.approx(products(whole.rest), rel=0.02)
    assert extended.seconds(H100) == pytest.approx(whole.seconds(H100), rel=0.02)


def test_an_added_likelihood_is_counted_for_each_sample_of_each_test_image():
    def scoring(**settings):
        return products(needs("cccssm", "finetune", budget="quick", set=settings).rest)

    (setup,) = planned("cccssm", "finetune", budget="quick").setups
    with Counter() as counter:
        decoder = setup.build().vae.decoder
        decoding = products(counter.count(lambda: decoder(torch.ones(1, 100))))
    assert scoring(metrics="ll") - scoring() == pytest.approx(6 * 200 * 500 * decoding, rel=0.02)


def test_samples_are_drawn_and_extracted_once_after_each_task():
    def convolved(extractor):
        found = needs("split-mnist", "flow-finetune", budget="smoke", set={"fid_extractor": extractor})
        return found.rest[Term.CONVOLVED]

    assert convolved("inception-fid") - convolved("pixels") == pytest.approx(32 * (1 + 2 + 3 + 4 + 5) * 11.4e9)
    assert EXTRACTORS.keys() == RECIPES.keys()


def test_experts_that_are_added_in_the_middle_of_a_task_are_counted():
    found = needs("mfirc", "cn-dpm", budget="quick")
    assert [steps for _, steps in found.steps] == [310 + 312] * 5


@pytest.mark.parametrize(
    ("sequence", "method", "milliseconds"),
    [("s-m", "iwelbo-gr-5", 0.19), ("s-m", "iwelbo-gr-50", 0.26), ("cccssm", "degm", 2.1), ("cccssm", "d-ts-nll", 6.2)],
)
def test_the_h100_gives_its_recorded_steps(sequence, method, milliseconds):
    count, steps = needs(sequence, method).gpu_steps[1]
    assert 1e3 * count @ H100.compiled / steps == pytest.approx(milliseconds, rel=0.3)


def test_a_method_that_needs_real_values_is_counted_with_them(tmp_path):
    (tmp_path / "own.py").write_text(OWN.format(line="assert (pixels @ pixels.T).sum().item() > 0"))
    own, usual = (needs("demo", method) for method in (tmp_path / "own.py", "finetune"))
    assert [(products(count), n) for count, n in own.steps] == [(products(count), n) for count, n in usual.steps]


def test_a_method_that_fails_on_made_up_images_is_unknown(cli, tmp_path):
    (tmp_path / "own.py").write_text(OWN.format(line="raise KeyError"))
    words = ["--methods", f"finetune,{tmp_path / 'own.py'}", "--out", tmp_path / "out", "--dry-run"]
    status, out, _ = cli("run", "--sequence", "demo", *words)
    rows = {line.split("_")[1]: line for line in out.splitlines() if line.startswith("demo_")}
    assert status == 0 and "unknown" in rows["own"] and "MB" in rows["finetune"]


def test_a_dry_run_needs_no_data_and_writes_nothing(cli, tmp_path):
    words = ["--methods", "d-ts-kfd", "--seeds", "0,1", "--data-dir", tmp_path / "data", "--out", tmp_path / "out"]
    status, out, _ = cli("run", "--sequence", "cccssm", *words, "--dry-run")
    assert status == 0 and not list(tmp_path.iterdir())
    for words in ("cccssm_d-ts-kfd_seed1", "one H100", "GPU memory", "estimates", "bench data fetch mnist"):
        assert words in out
    assert "To download: about 9.0 GB (celeba 1.4 GB," in out and "inception-tv 109 MB" in out
    assert "Disk: about 10.5 GB more in" in out
    assert (this_processor().plain > 0).all()


def test_days_on_a_cpu_are_announced_with_the_smaller_budgets(monkeypatch, tmp_path):
    runs = planned("demo", "finetune", budget="paper", set={"epochs": 20_000}, out=tmp_path).runs()
    known = estimate.needs_if_long(runs).values()
    slow_processor(monkeypatch, 0.01)
    warning = estimate.long_run_warning(known, "paper")
    assert "days on this CPU" in warning and "--budget small, --budget quick, --budget smoke" in warning
    slow_processor(monkeypatch, 1e-6)
    assert estimate.long_run_warning(known, "paper") is None


def test_an_estimate_leaves_no_zeros_in_this_process(tmp_path):
    noise._tables.cache_clear()
    bench.run("demo", "finetune", out=tmp_path, dry_run=True)
    (block,) = noise.noise_blocks(noise.streams_of(0, torch.arange(100)), 10, 10, 100)
    assert block.std().item() == pytest.approx(1, abs=0.02)


def test_the_warning_comes_before_training(cli, monkeypatch, tmp_path):
    slow_processor(monkeypatch, 1000)
    monkeypatch.setattr(estimate, "WORTH_COUNTING_FROM", 0)
    words = ["--methods", "finetune", "--budget", "smoke", "--device", "cpu", "--out", tmp_path]
    err = cli("run", "--sequence", "demo", *words).stderr
    assert err.index("days on this CPU") < err.index("done in")


def test_a_small_command_is_not_rehearsed(monkeypatch, tmp_path):
    monkeypatch.delattr(estimate, "needs_of_runs")
    runs = planned("demo", "all", out=tmp_path).runs()
    assert estimate.needs_if_long(runs) == {}


@pytest.mark.parametrize(
    ("seconds", "text"), [(0.44, "0.44 s"), (119, "120 s"), (150, "2.5 min"), (86_400, "24 h"), (1.07e8, "1,200 days")]
)
def test_times_have_two_digits(seconds, text):
    assert estimate.roughly(seconds) == text


def test_a_frozen_component_is_counted_once_on_a_cpu():
    frozen, changing = (needs("s-f", method, budget="quick") for method in ("degm-2", "lgm"))
    alone = needs("s-f", "finetune", budget="quick", set={"eval_samples": 10})
    # It scores one component 5 + 1 times. The mixtures after tasks 3, 4 and 5 have 2, 3 and 4 that were scored before.
    assert products(frozen.remembered) == pytest.approx(9 / 6 * products(alone.rest), rel=0.05)
    assert not changing.remembered.any()
