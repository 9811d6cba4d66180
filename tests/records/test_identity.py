"""Whatever can change a trained weight makes another run, and nothing else does."""

import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
import torch
import toy_tasks
from toy_tasks import run, same_weights, weights

import bench
from bench.methods import degm, thresholds
from bench.records import identity, read_records
from bench.reporting.runs import load_records, rankings
from bench.spec import budgets, settings
from bench.training.stepper import Stepper

MINE = """
from pathlib import Path
from bench.method import OneVae, VaeSettings

class Chosen(VaeSettings):
    tags: set[str] = {"red", "green", "blue", "cyan", "grey"}
    table: Path = Path(__file__).with_name("table.txt")

class Mine(OneVae[Chosen]):
    name = "mine"

    @classmethod
    def loaded_files(cls, settings):
        return [settings.table]

    def loss(self, batch):
        return super().loss(batch)
"""


@pytest.fixture
def sequence(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/mine.py").write_text(MINE)
    (tmp_path / "project/table.txt").write_text("1")
    return toy_tasks.write_sequence(tmp_path / "project", 28, tasks=2)


@pytest.fixture
def no_training(monkeypatch):
    return lambda: monkeypatch.setattr(Stepper, "advance", lambda *_: pytest.fail("it trains again"))


def test_every_setting_has_one_tag():
    for name, field in settings.HarnessSettings.model_fields.items():
        assert sum(isinstance(tag, settings.Changes) for tag in field.metadata) == 1, name


def test_new_settings_at_their_defaults_orphan_nothing(sequence, tmp_path, monkeypatch, no_training, cli):
    (before,) = run(sequence, "degm", tmp_path)

    class Harness(settings.HarnessSettings):
        warm_up: Annotated[int, settings.TRAINING] = 0

    class Degm(degm.DegmSettings):
        dropout: float = 0

    for module in (settings, budgets, identity):
        monkeypatch.setattr(module, "HarnessSettings", Harness)
    monkeypatch.setattr(degm.Degm, "Settings", Degm)
    (second,) = run(sequence, "degm", tmp_path, seeds=1)
    assert second.protocol["warm_up"] == second.method_settings["dropout"] == 0
    assert second.configuration == before.configuration
    (ranking,) = rankings(load_records(tmp_path))
    assert [len(entry.done) for entry in ranking.entries] == [2]
    assert run(sequence, "degm", tmp_path / "other", {"degm.dropout": 0.5})[0].run != before.run
    no_training()
    assert run(sequence, "degm", tmp_path)[0].run == before.run
    assert cli("eval", tmp_path / before.run).exit_code == 0


def test_a_changed_default_makes_another_run(sequence, tmp_path, monkeypatch):
    class Degm(degm.DegmSettings):
        always_basic: bool = True

    (before,) = run(sequence, "degm", tmp_path)
    monkeypatch.setattr(degm.Degm, "Settings", Degm)
    (after,) = run(sequence, "degm", tmp_path)
    assert after.run != before.run and after.method_settings["always_basic"]
    assert run(sequence, "degm", tmp_path)[0].run == after.run
    assert len(rankings(load_records(tmp_path))[0].entries) == 2


def test_a_threshold_renames_only_the_methods_that_read_it(sequence, tmp_path, monkeypatch):
    borrower = sequence.with_name("borrower.py")
    borrower.write_text(MINE.replace("return super()", "return self.world.thresholds['nll'] * super()"))
    methods = ["finetune", "degm", "d-ts-nll", sequence.with_name("mine.py")]
    before = run(sequence, methods, tmp_path) + run(sequence, borrower, tmp_path)
    monkeypatch.setitem(thresholds.BINARY, "nll", 1.0)
    after = run(sequence, methods, tmp_path) + run(sequence, borrower, tmp_path)
    assert [a.run == b.run for a, b in zip(before, after, strict=True)] == [True, True, False, True, False]
    assert before[-1].world["thresholds"] == {"degm": 100, "nll": 120, "kfd": 7}
    assert len(rankings(load_records(tmp_path))) == 1


def test_a_misspelt_threshold_is_refused(sequence, tmp_path):
    sequence.write_text(sequence.read_text() + "[thresholds]\ndgem = 3\n")
    with pytest.raises(bench.BadInput, match="Did you mean 'degm'"):
        run(sequence, "degm", tmp_path)


def test_the_variance_splits_a_ranking_and_names_itself(tmp_path):
    sequence = toy_tasks.write_sequence(tmp_path, 32, tasks=1)
    run(sequence, "degm", tmp_path / "runs")
    sequence.write_text("variance = 0.05\n" + sequence.read_text())
    run(sequence, "finetune", tmp_path / "runs")
    titles = {ranking.first.method: ranking.title for ranking in rankings(load_records(tmp_path / "runs"))}
    assert titles["finetune"].endswith("pixel variance 0.05") and titles["degm"].endswith("pixel variance 0.5")


def test_comments_and_a_move_change_nothing_and_a_declared_file_does(sequence, tmp_path, no_training, cli, monkeypatch):
    (before,) = run(sequence, sequence.with_name("mine.py"), sequence.with_name("runs"))
    moved = sequence.parent.rename(tmp_path / "elsewhere")
    assert cli("eval", moved / "runs").exit_code == 0
    (moved / "mine.py").write_text(f'"""Notes."""\n# More.\n{MINE}'.replace('"mine"', "('mine')  # a name"))
    no_training()
    assert run(moved / sequence.name, moved / "mine.py", moved / "runs")[0].run == before.run
    monkeypatch.undo()
    (moved / "table.txt").write_text("2")
    assert run(moved / sequence.name, moved / "mine.py", moved / "runs")[0].run != before.run
    (moved / "table.txt").unlink()
    with pytest.raises(bench.BadInput, match=r"says that it loads .*table.txt"):
        run(moved / sequence.name, moved / "mine.py", moved / "runs")


def test_a_set_has_one_order_in_every_process():
    program = "from bench.spec.settings import as_json; print(as_json({'a': [frozenset('qwertyuiop')]}))"
    outputs = {subprocess.check_output([sys.executable, "-c", program], text=True) for _ in range(2)}
    assert outputs == {f"{ {'a': [sorted('qwertyuiop')]} }\n"}


def test_the_printed_command_finds_its_run(sequence, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(sequence.parent)
    asked = {"mine.tags": {"b", "a"}, "order": "2-1", "test_limit": None, "metrics": "mse,ll"}
    (record,) = bench.run(sequence, "mine.py", budget="smoke", set=asked)
    assert f"{record.run}: already done" in cli(*shlex.split(record.command)[1:]).stderr


def test_letter_case_changes_neither_the_budget_nor_the_run(tmp_path):
    tiny = {"train_limit": 64, "test_limit": 2, "epochs": 1, "eval_samples": 2}
    (lower,), (upper,) = (bench.run(*names, out=tmp_path, set=tiny) for names in [("demo", "degm"), ("DEMO", "DEGM")])
    assert lower.run == upper.run and upper.budget == "quick"
    assert '"sequence": "demo"' in (tmp_path / upper.run / "job.json").read_text()


def test_what_only_measures_scores_the_same_model_again(sequence, tmp_path, no_training):
    (first,) = run(sequence, "finetune", tmp_path, {"eval_samples": 10})
    no_training()
    (finer,) = run(sequence, "finetune", tmp_path, {"eval_samples": 30, "kds_extractor": "inception-tv"})
    (wider,) = run(sequence, "finetune", tmp_path, {"eval_samples": 10, "test_limit": 16})
    assert first.run == finer.run == wider.run
    assert len({first.final("ll"), finer.final("ll"), wider.final("ll")}) == 3
    assert wider.final("forgetting") is None and wider.final("steps", "all") == first.final("steps", "all")
    columns = [[score.eval_samples for score in each.overall("ll")] for each in rankings(load_records(tmp_path))]
    assert sorted(columns) == [[10], [30, 10]]
    (back,) = run(sequence, "finetune", tmp_path, {"eval_samples": 10})
    assert toy_tasks.scores(back) == toy_tasks.scores(first) and back.matrix == first.matrix


def test_a_restart_says_what_changed(sequence, tmp_path, monkeypatch, capsys):
    advance = Stepper.advance

    def stopping(self, count):
        if self.method.tasks_done:
            raise KeyboardInterrupt
        advance(self, count)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Stepper, "advance", stopping)
        run(sequence, "finetune", tmp_path)
    ((_, stopped),) = read_records(tmp_path)
    run(sequence, "finetune", tmp_path, {"epochs": 3})
    assert f"The unfinished {stopped.run} differs in: epochs (2, now 3)." in capsys.readouterr().err


def test_a_run_from_another_thread_is_untouched_by_this_ones_random_numbers(sequence, tmp_path):
    (alone,) = run(sequence, "elbo-gr", tmp_path / "alone")
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(run, sequence, "elbo-gr", tmp_path / "threaded")
        while not future.done():
            torch.rand(1), time.sleep(0.001)
    assert same_weights(weights(tmp_path / "alone", alone), weights(tmp_path / "threaded", future.result()[0]))
