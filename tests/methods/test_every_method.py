"""What must hold for each built-in method, on binary and on continuous images."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import toy_tasks
from toy_tasks import run, same_weights, scores, weights

import bench
from bench.evaluation.evaluator import Evaluator
from bench.method import Strategy, World
from bench.running import registry
from bench.training import checkpoint
from bench.training.stepper import Stepper

VARIANTS = ["d-ts-nll", "elbo-gr-2layer", "cn-dpm-star-1", "be-rank-one", "degm-iwelbo-5", "vae-replay"]
METHODS = [
    entry.name
    for entry in registry.built_in().values()
    # test_strategies.py restarts the other combinations of a backbone and a strategy.
    if (entry.name in VARIANTS or (entry.name == entry.kind.name and not issubclass(entry.kind, Strategy)))
    and not entry.kind.refusal(entry.kind.Settings(), World())
]
# Between them, these reach expansion, reuse and specific nodes whatever the scores.
SETTINGS = {
    "d-ts-kfd.threshold": 0,
    "d-ts-nll.threshold": 1e9,
    "limix.threshold": 1e9,
    "degm.threshold": 0,
    "degm-iwelbo-5.threshold": 1e9,
    "degm-iwelbo-5.posterior": "mixture",
    "cn-dpm.log_alpha": 1e6,
    "cn-dpm.max_experts": 3,
    "lineage.epochs": 4,  # It takes half of them on binary images.
}


def settings_of(*methods):
    return {key: value for key, value in SETTINGS.items() if key.split(".")[0] in methods}


@pytest.fixture(scope="module", params=[28, 32])
def unbroken(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    sequence = toy_tasks.write_sequence(folder, request.param, tasks=2)
    records = run(sequence, METHODS, folder / "runs", SETTINGS)
    assert [record.error for record in records] == [None] * len(METHODS)
    return request.param, sequence, folder / "runs", {record.method: record for record in records}


def interrupt(monkeypatch, sequence, method, out, after_steps, device="cpu", settings=None):
    """Runs until that many steps are saved, and one more is lost."""
    taken, advance = [0], Stepper.advance

    def counted(self, count):
        advance(self, count)
        taken[0] += count
        if taken[0] > after_steps:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Stepper, "advance", counted)
        patch.setattr(checkpoint.Timer, "due", lambda _: taken[0] == after_steps)
        run(sequence, [method], out, settings_of(method) if settings is None else settings, device=device)


def test_a_new_process_resumes_to_the_same_bits(unbroken, tmp_path, monkeypatch):
    _, sequence, runs, records = unbroken
    for method, record in records.items():
        # First just after task 2's growth (in CN-DPM, inside a sleep), and again further into it.
        interrupt(monkeypatch, sequence, method, tmp_path, 7)
        interrupt(monkeypatch, sequence, method, tmp_path, 3)
        assert (tmp_path / record.run / checkpoint.PROGRESS_FILE).exists(), method
    program = (
        f"import torch, toy_tasks, pathlib; torch.set_num_threads({records['degm'].execution['threads']});"
        f"toy_tasks.run(pathlib.Path({str(sequence)!r}), {METHODS}, {str(tmp_path)!r}, {json.dumps(SETTINGS)})"
    )
    subprocess.run([sys.executable, "-c", program], cwd=Path(toy_tasks.__file__).parent, check=True)
    resumed = {record.method: record for record in run(sequence, METHODS, tmp_path, SETTINGS)}
    for method, record in records.items():
        assert same_weights(weights(tmp_path, record), weights(runs, record)), method
        assert scores(resumed[method]) == scores(record), method
        assert resumed[method].decisions == record.decisions, method


def test_neither_test_images_nor_evaluation_reach_training(unbroken, tmp_path, monkeypatch):
    size, _, runs, records = unbroken
    other_tests = toy_tasks.write_sequence(tmp_path, size, tasks=2, test_seed=2)
    monkeypatch.setattr(Evaluator, "measure", lambda *_: iter(()))
    for record in run(other_tests, METHODS[::-1], tmp_path, SETTINGS):
        assert record.run == records[record.method].run and record.data != records[record.method].data
        assert same_weights(weights(tmp_path, record), weights(runs, records[record.method])), record.method


def test_saved_models_open_and_work(unbroken):
    _, _, runs, records = unbroken
    for method, record in records.items():
        model = bench.load_model(runs, method=method)
        assert same_weights(checkpoint.tensors_of(model), weights(runs, record))
        x = model.sample(2).detach()
        assert x.shape == (2, *model.world.shape)
        assert bench.metrics.log_likelihood(model, x, samples=2).isfinite().all(), method
        assert (runs / record.run / "samples.png").exists()


def test_the_settings_reach_every_kind_of_decision(unbroken):
    actions = {method: [each.plan["action"] for each in record.decisions] for method, record in unbroken[3].items()}
    assert actions["d-ts-kfd"] == ["expand", "expand"]
    assert actions["d-ts-nll"] == actions["limix"] == ["expand", "reuse"]
    assert actions["degm-iwelbo-5"] == ["basic", "specific"]
    assert actions["cn-dpm"].count("sleep") == 3
