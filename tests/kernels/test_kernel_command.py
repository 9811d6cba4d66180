"""`bench kernels` on made-up kernels and a simulated clock, so that nothing here depends on real time."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from bench.kernels import measure, suite, timing
from bench.kernels.case import Case, Contest, Side
from bench.kernels.memory import cpu_peak, numpy_peak


@pytest.fixture
def toy(cli, monkeypatch, tmp_path):
    """A kernel four times as fast as its reference, on a machine whose speed wanders and which sometimes stalls."""
    state = SimpleNamespace(now=0.0, slowdown=1.0, load=1.0, jitter=0.05, answer=1.0, work="toy", lost=0, calls=[])
    random = np.random.default_rng(0)

    def call(name, seconds, answer):
        stall = 3 if random.random() < 0.1 else 1
        state.now += seconds * state.load * stall * random.lognormal(0, state.jitter)
        state.calls.append(name)
        return answer

    def build(engine):
        reference = Side(lambda: call("reference", 0.08, 1.0), share=0.5, uses_numpy=True)
        fast = Side(lambda: call("fast", 0.04 * state.slowdown, state.answer), tolerance=0.1, uses_numpy=True)
        extras = {"flops": lambda: 4e6, "notes": lambda: {"lost": state.lost}, "limits": {"lost": 0.01}}
        return Contest(state.work, reference, {"float32": fast}, **extras)

    def broken(engine):
        raise RuntimeError("no luck")

    def run(*arguments):
        return cli("kernels", "--device", "cpu", "--baselines", str(tmp_path), *arguments)

    cases = [Case("broken", "small", "plain", broken), *(Case("toy", s, "plain", build) for s in ("small", "large"))]
    monkeypatch.setattr(suite, "CASES", cases)
    monkeypatch.setattr(timing, "perf_counter", lambda: state.now)
    monkeypatch.setattr(measure, "product_rate", lambda *_: 1e9)
    state.run = run
    return state


def timings(outcome):
    return [result["timings"]["float32"] for result in json.loads(outcome.stdout)]


def test_json_holds_the_scaled_ratio_and_the_distance_from_the_limit(toy):
    outcome = toy.run("TOY", "--size", "large", "--json")
    (found,) = timings(outcome)
    assert outcome.exit_code == 0
    assert found["ratio"] == pytest.approx(4, rel=0.05)
    assert 0.003 < found["noise"] < 0.04
    assert found["share_of_limit"] == pytest.approx(0.1, rel=0.05)
    assert toy.calls[2:8] == ["reference", "fast", "fast", "reference", "reference", "fast"]


def test_ten_unchanged_runs_pass_under_any_load_and_a_30_percent_slowdown_fails(toy):
    assert toy.run("toy/small", "--save", "main").exit_code == 0
    for toy.load in np.linspace(1, 2, 10):
        assert toy.run("toy/small", "--compare", "main").exit_code == 0
    toy.slowdown = 1.3
    for toy.load in np.linspace(1, 2, 10):
        outcome = toy.run("toy/small", "--compare", "main")
        assert (outcome.exit_code, "REGRESSED" in outcome.stdout) == (1, True)


def test_a_run_too_noisy_to_judge_says_so(toy):
    toy.run("toy/small", "--save", "main")
    toy.jitter = 0.8
    outcome = toy.run("toy/small", "--compare", "main", "--json", "--seconds", "1")
    assert (outcome.exit_code, timings(outcome)[0]["verdict"]) == (0, "too noisy")


def test_saving_keeps_other_cases_and_never_keeps_a_regression(toy, tmp_path):
    toy.run("toy/small", "--save", "main")
    assert [t["verdict"] for t in timings(toy.run("toy", "--compare", "main", "--json"))] == ["not in baseline", "ok"]
    toy.run("toy/large", "--save", "main")
    (file,) = tmp_path.glob("*/main.json")
    saved = file.read_text()
    assert list(json.loads(saved)) == ["toy/small", "toy/large"]
    toy.slowdown = 2
    assert toy.run("toy", "--compare", "main", "--save", "main").exit_code == 1
    assert file.read_text() == saved
    toy.work = "twice the work"
    assert timings(toy.run("toy/small", "--compare", "main", "--json"))[0]["verdict"] == "not in baseline"


def test_a_failing_case_loses_no_other(toy):
    outcome = toy.run("--json")
    assert outcome.exit_code == 1
    assert [result["error"] for result in json.loads(outcome.stdout)] == [None, "RuntimeError: no luck", None]


@pytest.mark.parametrize("answer", [1.2, float("nan")])
def test_a_wrong_answer_fails_and_is_not_saved(toy, tmp_path, answer):
    toy.answer = answer
    outcome = toy.run("toy", "--save", "main")
    assert (outcome.exit_code, "DISAGREES" in outcome.stdout) == (1, True)
    assert not list(tmp_path.iterdir())


def test_a_note_past_its_limit_fails(toy):
    toy.lost = 0.02
    outcome = toy.run("toy/small")
    assert (outcome.exit_code, "TOO HIGH: lost" in outcome.stdout) == (1, True)


def test_bad_input_is_refused_at_once_and_before_any_timing(toy):
    refusal = toy.run("tyo", "--compare", "absent", "--save", "a/b").stderr
    for problem, hint in zip(
        refusal.splitlines(), ["Did you mean 'toy'", "--save absent", "name is up to"], strict=True
    ):
        assert hint in problem
    assert not toy.calls


def test_a_baseline_serves_only_its_own_hardware_and_cases(toy, monkeypatch):
    toy.run("toy/small", "--save", "main")
    assert "none of these cases" in toy.run("toy/large", "--compare", "main").stderr
    monkeypatch.setattr(torch, "get_num_threads", lambda: 999)
    assert "no baseline" in toy.run("toy/small", "--compare", "main").stderr


def test_a_damaged_baseline_is_named_and_left_alone(toy, tmp_path):
    toy.run("toy/small", "--save", "main")
    (file,) = tmp_path.glob("*/main.json")
    file.write_text("{")
    for option in ("--compare", "--save"):
        assert f"{file} is damaged" in toy.run("toy", option, "main").stderr
    assert file.read_text() == "{"


def test_noise_is_the_spread_of_the_ratio_over_repeats():
    random = np.random.default_rng(0)
    repeats = [timing.ratio_and_noise(random.lognormal(1, 0.1, 25), np.ones(25)) for _ in range(300)]
    ratios, noises = np.array(repeats).T
    assert noises.mean() == pytest.approx(np.log(ratios).std(), rel=0.15)


@pytest.mark.parametrize(("peak", "library"), [(cpu_peak, torch), (numpy_peak, np)])
def test_peak_memory_counts_what_is_held_at_once(peak, library):
    def run():
        for _ in range(3):
            held = [library.ones(10**6, dtype=library.float32) for _ in range(2)]
            del held

    assert peak(run) == pytest.approx(8e6, rel=0.01)
