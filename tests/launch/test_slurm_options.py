import os
from pathlib import Path

import pytest

import bench
from bench.errors import Problems
from bench.launch import slurm
from bench.launch.slurm import Cluster
from bench.spec.settings import pairs


@pytest.fixture
def login_node(monkeypatch):
    monkeypatch.setattr(slurm.shutil, "which", lambda name: name)
    monkeypatch.setattr(slurm, "ask_slurm", lambda *command: "cpu*|(null)\nbig|gpu:a100:4(S:0-1)\n")


def asked(device="auto", out="runs", **options):
    return Cluster(**options).parameters(device, Path(out))


@pytest.mark.parametrize(
    ("time", "minutes"),
    [(90, 90), ("90:30", 91), ("12:00:00", 720), ("2-0", 2880), ("1-2:03", 1563), ("1-0:0:1", 1441), (None, 240)],
)
def test_time_is_read_as_sbatch_reads_it(login_node, time, minutes):
    assert asked(time=time)["time"] == minutes


@pytest.mark.parametrize(
    ("options", "gres"),
    [
        ({}, None),
        ({"partition": "big"}, "gpu:1"),
        ({"partition": "cpu,big"}, "gpu:1"),
        ({"partition": "big", "device": "cpu"}, None),
        ({"partition": "big", "gpus": 0}, None),
        ({"device": "cuda"}, "gpu:1"),
        ({"gpus": "a100:1"}, "gpu:a100:1"),
    ],
)
def test_a_job_asks_for_a_gpu_where_the_partition_has_them(login_node, options, gres):
    assert asked(**options)["gres"] == gres


def test_extra_options_pass_through(login_node):
    extra = asked(sbatch=pairs(["--mem=32G", "exclusive", "mail-type=END"], "", Problems(), bare=True))[
        "additional_parameters"
    ]
    assert extra == {"requeue": True, "mem": "32G", "exclusive": True, "mail_type": "END"}


def test_every_mistake_is_reported_at_once(login_node):
    with pytest.raises(bench.BadInput) as raised:
        asked(out="100%", time="12h", gpus=4, cpus=0, sbatch={"array": "1-2", "time": "5", "comment": "a\nb"})
    assert len(raised.value.problems) == 7


def test_without_slurm_the_message_names_the_alternative(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(bench.BadInput, match="use --jobs N"):
        bench.run("demo", "finetune", budget="smoke", out=tmp_path, slurm=True)


def test_cluster_options_without_slurm_are_refused(tmp_path):
    with pytest.raises(bench.BadInput, match=r"Add --slurm.\n--jobs must be 1 or more"):
        bench.run("demo", "finetune", budget="smoke", out=tmp_path, partition="big", jobs=0)


@pytest.fixture
def submitted(login_node, monkeypatch, tmp_path):
    """The options in the script, and the environment, that a stand-in for sbatch was given."""
    sbatch = tmp_path / "sbatch"
    sbatch.write_text(f'#!/bin/sh\ncd {tmp_path}; cp "$1" script; env | cut -d= -f1 > names; echo batch job 7\n')
    sbatch.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def submit(**options):
        bench.run("demo", "finetune", budget="smoke", out=tmp_path / "runs", slurm=True, **options)
        lines = (tmp_path / "script").read_text().splitlines()
        memory = [line.split()[1] for line in lines if line.startswith("#SBATCH --mem")]
        return memory, set((tmp_path / "names").read_text().split())

    return submit


@pytest.mark.parametrize(
    ("options", "memory"),
    [
        ({}, ["--mem=2G"]),
        ({"partition": "big"}, ["--mem=5G"]),
        ({"sbatch": ["mem=32G"]}, ["--mem=32G"]),
        ({"sbatch": ["mem-per-cpu=3G"]}, ["--mem-per-cpu=3G"]),
        ({"sbatch": ["mem=none"]}, []),
    ],
)
def test_a_job_asks_for_its_estimated_memory_unless_told(submitted, options, memory):
    assert submitted(**options)[0] == memory


def test_an_allocation_does_not_leak_and_the_users_defaults_do(submitted, monkeypatch):
    leaks, own = {"SLURM_JOB_ID", "SLURM_MEM_PER_CPU", "SRUN_CPUS_PER_TASK"}, {"SLURM_CONF", "SBATCH_MEM_PER_CPU"}
    for name in leaks | own:
        monkeypatch.setenv(name, "1")
    memory, names = submitted()
    assert (memory, names & (leaks | own)) == ([], own)
    assert leaks | own <= os.environ.keys()
