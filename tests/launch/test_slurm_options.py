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
