"""On a real SLURM: `.ci/slurm pytest tests/launch/test_slurm_cluster.py`."""

import shutil
import subprocess

import pytest
from cluster_helpers import results, serial, wait_for

import bench
from bench.launch.tickets import ask_slurm, live_runs, read_ticket
from bench.records import read_record, read_records
from bench.training import checkpoint


def private_slurm_answers():
    """Never a real cluster: these tests submit and kill jobs."""
    if not shutil.which("scontrol"):
        return False
    shown = subprocess.run(["scontrol", "show", "config"], capture_output=True, text=True, check=False).stdout
    return ["ClusterName", "=", "private"] in map(str.split, shown.splitlines())


pytestmark = pytest.mark.skipif(not private_slurm_answers(), reason="no private SLURM answers; run under .ci/slurm")


def states(cli, out):
    lines = cli("status", out).stdout.splitlines()
    return {words[0]: words[1] for words in map(str.split, lines) if words and words[0].startswith("demo_")}


def test_a_requeued_and_a_killed_job_end_with_the_serial_numbers(tmp_path, paced, cli, monkeypatch):
    monkeypatch.setenv("BENCH_CHECKPOINT_SECONDS", "3600")
    # As inside another job, whose variables would stop these from starting.
    for name, value in {"SLURM_JOB_ID": "999", "SLURM_MEM_PER_CPU": "100", "SLURM_GPUS_PER_NODE": "4"}.items():
        monkeypatch.setenv(name, value)
    out, methods = tmp_path / "the runs", f"{paced},degm,elbo-gr"
    command = ["run", "--sequence", "demo", "--budget", "smoke", "--methods", methods, "--seeds", "0,1", "--out", out]
    command += ["--slurm", "--partition", "main", "--time", "30", "--cpus", "1", "--sbatch", "comment=two words"]

    assert "Submitted 6 of 6" in cli(*command).stderr
    folders = [folder for folder, _ in read_records(out)]
    warned, killed = (folder for folder in folders if "paced" in folder.name)
    jobs = {folder: read_ticket(folder).job for folder in folders}
    assert len({job.partition("_")[0] for job in jobs.values()}) == 1
    shown = ask_slurm("scontrol", "show", "job", jobs[warned])
    assert "Comment=two words" in shown and "MinMemoryNode=2G" in shown

    wait_for(lambda: len(list(tmp_path.glob("reached-*"))) == 2)
    assert sorted(states(cli, out).values()) == ["queued"] * 4 + ["running"] * 2
    assert str(read_ticket(warned).log) in cli("status", out).stdout
    assert "Submitted 0 of 6" in cli(*command).stderr

    ask_slurm("scancel", "--signal=USR2", jobs[warned])
    ask_slurm("scancel", "--signal=KILL", jobs[killed])
    wait_for(lambda: "Restarts=1" in ask_slurm("scontrol", "show", "job", jobs[warned]))
    position, _ = checkpoint.load(warned / checkpoint.PROGRESS_FILE)
    assert position.tasks_done == 1 and position.step > 2
    wait_for(lambda: not live_runs([killed]))
    assert states(cli, out)[killed.name] == "interrupted"

    (tmp_path / "hold").unlink()
    assert "Submitted 1 of 6" in cli(*command).stderr
    assert [folder for folder in folders if read_ticket(folder).job != jobs[folder]] == [killed]
    wait_for(lambda: not live_runs(folders))
    assert set(states(cli, out).values()) == {"done"}
    assert results(out) == serial(tmp_path / "serial", sequence="demo", budget="smoke", methods=methods, seeds=[0, 1])
    assert "Submitted 0 of 6" in cli(*command).stderr


def test_the_cluster_kills_a_job_that_takes_its_default_memory(tmp_path, paced):
    (record,) = bench.run("demo", paced, budget="smoke", out=tmp_path / "runs", slurm=True, cpus=1, sbatch=["mem=none"])
    folder = tmp_path / "runs" / record.run
    wait_for(lambda: not live_runs([folder]))
    assert "exceeded memory limit" in read_ticket(folder).log.read_text().lower()
    assert read_record(folder).status != "done"


def test_refused_jobs_leave_no_runs(tmp_path):
    with pytest.raises(bench.BadInput, match=r"(?i)invalid partition"):
        bench.run("demo", "finetune,degm", budget="smoke", out=tmp_path, slurm=True, partition="nowhere")
    assert not read_records(tmp_path)


def test_a_method_edited_while_its_job_waits_fails_clearly(tmp_path, paced):
    (record,) = bench.run("demo", paced, budget="smoke", out=tmp_path / "runs", slurm=True, sbatch=["hold"])
    folder = tmp_path / "runs" / record.run
    paced.write_text(paced.read_text().replace("epochs=12", "epochs=13"))
    ask_slurm("scontrol", "release", read_ticket(folder).job)
    wait_for(lambda: not live_runs([folder]))
    assert read_record(folder).status == "failed"
    assert "Changed since it was started" in read_record(folder).error
