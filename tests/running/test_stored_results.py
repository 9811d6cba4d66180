"""Nothing that goes wrong later costs a run its scores, or hides it."""

import os
import shlex
import shutil
import stat

import pytest
import toy_tasks
from toy_tasks import run

import bench
from bench.records import read_record, read_records, write_record


@pytest.fixture
def sequence(tmp_path):
    return toy_tasks.write_sequence(tmp_path, 28, tasks=2)


def flip_a_bit(model, _):
    content = bytearray(model.read_bytes())
    content[len(content) // 2] ^= 1
    model.write_bytes(content)


DAMAGE = {
    "checksum": flip_a_bit,
    "from after task 1": lambda model, _: shutil.copy(model.with_name("model-after-1.safetensors"), model),
    "not the model that this run trained": lambda model, other: shutil.copy(other, model),
}


@pytest.mark.parametrize("reason", DAMAGE)
def test_wrong_weights_fail_their_run_alone_and_leave_its_scores(sequence, tmp_path, cli, reason):
    hurt, sound = (
        tmp_path / "runs" / r.run
        for r in run(sequence, "finetune", tmp_path / "runs", {"keep_models": True}, seeds=[0, 1])
    )
    before = read_record(hurt)
    DAMAGE[reason](hurt / "model.safetensors", sound / "model.safetensors")
    done = cli("eval", tmp_path / "runs", "--metrics", "mse")
    assert done.exit_code == 1 and reason in done.stderr
    assert read_record(hurt) == before and read_record(sound).final("mse") > 0
    with pytest.raises(bench.BadInput, match=reason):
        bench.load_model(hurt)
    (again,) = run(sequence, "finetune", tmp_path / "runs", {"metrics": "mse"})
    assert reason in again.error and again.measurements == before.measurements


def test_a_stale_run_blocks_no_other_and_the_advice_for_a_lost_model_works(sequence, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lost, damaged, sound = (
        tmp_path / "runs" / r.run for r in run(sequence, "finetune", tmp_path / "runs", seeds=[0, 1, 2])
    )
    (lost / "model.safetensors").unlink()
    (damaged / "record.json").write_text("{")
    done = cli("eval", "runs", "--metrics", "mse")
    assert done.exit_code == 1 and f"{damaged.name}/record.json is damaged" in done.stderr
    assert read_record(sound).final("mse") > 0
    advice = done.stderr.partition("Train it again, with: bench ")[2].splitlines()[0]
    assert cli(*shlex.split(advice)).exit_code == 0
    assert read_records("ANOTHER_FOLDER")[0][1].final("ll") == read_record(lost).final("ll")


def test_a_second_basis_stands_beside_the_first_with_its_date(sequence, tmp_path, cli):
    asked = {"metrics": "fid", "fid_extractor": "pixels", "test_limit": 32}
    (few,) = run(sequence, "finetune", tmp_path, asked | {"fid_images": 8})
    (many,) = run(sequence, "finetune", tmp_path, asked | {"fid_images": 40})
    final = bench.load_results(tmp_path).query("metric == 'fid' and after_task == 2")
    assert dict(zip(final.eval_samples, final.value, strict=True)) == {8: few.final("fid"), 40: many.final("fid")}
    assert "fid (8, pixels)" in (table := cli("table", tmp_path).stdout) and "fid (40, pixels)" in table
    last = [scoring for scoring in many.scorings if scoring.after_task == 2]
    assert all(scoring.at and scoring.hardware and scoring.model == many.model for scoring in last)


def test_files_follow_the_umask_and_leftovers_go(sequence, tmp_path, cli):
    before = os.umask(0o027)
    try:
        folder = tmp_path / "runs" / run(sequence, "finetune", tmp_path / "runs")[0].run
    finally:
        os.umask(before)
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o640}
    for name in (".tmpAb12Cd", ".partial-progress.safetensors"):
        (folder / name).touch()
    assert cli("eval", folder).exit_code == 0 and not list(folder.glob(".*"))


def test_copies_that_disagree_are_named_and_hers_is_shown(sequence, tmp_path, cli):
    (record,) = run(sequence, "finetune", tmp_path / "runs")
    ours = record.model_copy(deep=True)
    ours.measure(row._replace(value=-1.0) for row in record.measurements if row.metric == "ll")
    ours.measure([record.measurements[-1]._replace(metric="extra")])
    for name in (record.run, "bars_finetune_seed0_0lder4name"):
        shutil.rmtree(tmp_path / "results", ignore_errors=True)
        write_record(tmp_path / "results" / name, ours.model_copy(update={"run": name}))
        table = " ".join(cli("table", tmp_path / "runs", tmp_path / "results").stdout.split())
        assert f"finetune 1 {record.final('ll'):.2f}" in table
        assert "Two copies of one run disagree" in table and name in table


def test_a_linked_run_counts_once_and_a_broken_link_is_named(sequence, tmp_path):
    first, second = run(sequence, "finetune", tmp_path / "disk", seeds=[0, 1])
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/one").symlink_to(tmp_path / "disk" / first.run)
    (tmp_path / "runs/all").symlink_to(tmp_path / "disk")
    (tmp_path / "runs/loop").symlink_to(tmp_path / "runs")
    assert [record.seed for _, record in read_records(tmp_path / "runs")] == [0, 1]
    (tmp_path / "disk" / second.run / "record.json").unlink()
    with pytest.raises(bench.BadInput, match=r"record\.json is missing"):
        read_records(tmp_path / "runs")
    shutil.rmtree(tmp_path / "disk")
    with pytest.raises(bench.BadInput, match=r"all cannot be read.*\n.*one cannot be read"):
        read_records(tmp_path / "runs")


def test_an_unreadable_folder_is_named(tmp_path, monkeypatch):
    (tmp_path / "private").mkdir()
    scan = os.scandir

    def refusing(folder):
        if folder.name == "private":
            raise PermissionError(13, "Permission denied")
        return scan(folder)

    with monkeypatch.context() as patch, pytest.raises(bench.BadInput, match="private cannot be read"):
        patch.setattr(os, "scandir", refusing)
        read_records(tmp_path)
