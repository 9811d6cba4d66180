"""No GPU is used. The stand-ins answer as torch/cuda/__init__.py and c10/cuda/CUDAFunctions.cpp do."""

import pytest
import torch

import bench
from bench.errors import Problems
from bench.launch import slurm_job
from bench.precision import cuda_math, fast_products, find_device
from bench.records import read_record, write_record
from bench.running.planning import Planner
from bench.spec.request import Request

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nCUDA kernel errors might be..."
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040). Please update your GPU driver by..."
BUSY = "CUDA error: CUDA-capable device(s) is/are busy or unavailable\nCUDA kernel errors might be..."


@pytest.fixture
def machine(monkeypatch):
    """The driver's library counts a GPU whatever the build; starting CUDA, or else the first kernel, may fail."""

    def make(gpus=1, build="13.0", capability=(9, 0), at_start=None, at_kernel=None):
        def current_device():
            if at_start:
                raise RuntimeError(at_start)
            return 0

        def ones(*shape, device=None, **options):
            if at_kernel and device is not None and torch.device(device).type == "cuda":
                raise torch.AcceleratorError(at_kernel)
            return torch.full(shape, 1.0)

        monkeypatch.setattr(torch.version, "cuda", build)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: bool(build))
        monkeypatch.setattr(torch.cuda, "_device_count_nvml", lambda: gpus)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: max(0, gpus) if build else 0)
        monkeypatch.setattr(torch.cuda, "current_device", current_device)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capability)
        monkeypatch.setattr(torch, "ones", ones)

    return make


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        ({"capability": (7, 0), "at_kernel": NO_KERNEL}, "no kernel image.*whl/cu126`"),
        ({"capability": (6, 0), "at_kernel": NO_KERNEL}, "whl/cu126`"),
        ({"capability": (12, 0), "build": "12.6", "at_kernel": NO_KERNEL}, "whl/cu130`"),
        ({"at_start": OLD_DRIVER}, r"too old \(found version 12040\)\. Run .*whl/cu126`"),
        ({"at_start": OLD_DRIVER, "build": "12.6"}, "Update the driver"),
        ({"build": None}, "has no CUDA.*whl/cu126`"),
        ({"at_kernel": BUSY}, "busy or unavailable. See what `nvidia-smi`"),
    ],
)
def test_an_unusable_gpu_is_an_error_with_its_remedy(machine, fault, advice):
    machine(**fault)
    for name in ("auto", "cuda"):
        with pytest.raises(bench.BadInput, match=f"{advice}.*--device cpu"):
            find_device(name)
    assert find_device("cpu") == torch.device("cpu")


def test_a_gpu_that_runs_a_kernel_is_chosen(machine):
    machine(gpus=2)
    assert [find_device(name) for name in ("auto", "cuda:1")] == [torch.device("cuda", 0), torch.device("cuda", 1)]


@pytest.mark.parametrize("build", ["13.0", None])
def test_without_a_driver_auto_is_the_cpu(machine, build):
    machine(gpus=-1, build=build)
    assert find_device("auto") == torch.device("cpu")
    with pytest.raises(bench.BadInput, match="finds no GPU"):
        find_device("cuda")


@pytest.mark.parametrize("built", [True, False])
def test_hidden_gpus_are_no_error(monkeypatch, built):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    monkeypatch.setattr(torch.cuda, "_raw_device_count_nvml", lambda: 4)
    monkeypatch.setattr(torch.cuda, "_cached_device_count", None)
    monkeypatch.setattr(torch.cuda, "_initialized", False)
    assert find_device("auto") == torch.device("cpu")


def test_under_slurm_the_error_reaches_the_record(machine, monkeypatch, tmp_path):
    (run,) = Planner(Request("demo", "finetune", budget="smoke", out=tmp_path), Problems()).runs()
    write_record(run.folder, run.record())
    machine(capability=(7, 0), at_kernel=NO_KERNEL)
    monkeypatch.setattr(slurm_job.signal, "signal", lambda number, handler: None)
    monkeypatch.setattr(slurm_job.Thread, "start", lambda thread: None)
    with pytest.raises(SystemExit, match="FAILED"):
        slurm_job.main(run.spec.model_dump_json(), "cuda", torch.get_num_threads(), False)
    assert read_record(run.folder).status == "failed"
    assert "whl/cu126" in read_record(run.folder).error


NEWER_FLAGS = """
import torch
from bench.method import OneVae

class Flagged(OneVae):
    name = "flagged"

    def begin_task(self, train):
        torch.backends.cuda.matmul.fp32_precision = "tf32"
        torch.backends.cudnn.conv.fp32_precision = "ieee"
        return super().begin_task(train)
"""


def flags():
    return [each.fp32_precision for each in (torch.backends.cuda.matmul, torch.backends.cudnn.conv)]


def test_a_method_may_set_the_newer_precision_flags(tmp_path):
    (tmp_path / "flagged.py").write_text(NEWER_FLAGS)
    before = flags()
    with cuda_math("float32"):
        (record,) = bench.run("demo", tmp_path / "flagged.py", budget="smoke", out=tmp_path / "runs", device="cpu")
        assert (record.status, record.error, flags()) == ("done", None, ["tf32", "ieee"])
    assert flags() == before


@pytest.mark.parametrize(("precision", "flag"), [("float32", "ieee"), ("tf32", "tf32"), ("bfloat16", "tf32")])
def test_both_sets_of_flags_agree_during_a_step(precision, flag):
    with cuda_math(precision):
        assert flags() == [flag, flag]
        assert torch.backends.cuda.matmul.allow_tf32 == torch.backends.cudnn.allow_tf32 == (flag == "tf32")
    assert (torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32) == (False, True)


def test_fast_products_are_still_float32():
    a, b = torch.randn(2, 300, 300, generator=torch.Generator().manual_seed(0))
    before = torch.backends.mkldnn.matmul.fp32_precision
    with fast_products("float32", torch.device("cpu")):
        product = a @ b
        assert torch.get_float32_matmul_precision() in ("highest", "medium")
    assert (product - a.double() @ b.double()).abs().max() < 2e-4
    assert torch.backends.mkldnn.matmul.fp32_precision == before
    assert torch.get_float32_matmul_precision() == "highest"
