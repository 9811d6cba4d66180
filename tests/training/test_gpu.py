import pytest
import torch
import toy_tasks
from test_every_method import METHODS, SETTINGS, interrupt
from toy_tasks import run, weights

import bench
from bench.baselines.finetune import Finetune
from bench.method import VaeSettings, World
from bench.metrics import frechet_distance, log_likelihood, psnr, ssim

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

UNCAPTURABLE = """
from bench.method import OneVae

class Waits(OneVae):
    name = "waits"

    def loss(self, batch):
        return super().loss(batch) * (1 + batch.images.mean().item())

class Counts(OneVae):
    name = "counts"
    calls = 0

    def loss(self, batch):
        self.calls += 1
        return super().loss(batch) * self.calls
"""


@pytest.mark.parametrize("size", [28, 32])
def test_every_method_is_captured(size, tmp_path):
    records = run(toy_tasks.write_sequence(tmp_path, size), METHODS, tmp_path, SETTINGS, device="cuda")
    outcomes = {record.method: (record.error, record.execution.get("captured")) for record in records}
    assert outcomes == dict.fromkeys(METHODS, (None, ["yes"]))
    assert bench.load_model(tmp_path, method="degm").sample(1).device.type == "cpu"


def test_every_supervised_method_is_captured(tmp_path):
    sequence = toy_tasks.write_sequence(tmp_path, 32, classes=2)
    methods = ["d-ts-kfd", "lgm", "be-stu", "lgan", "mergan", "ewc", "ts-ewc", "curl", "finetune"]
    records = run(sequence, methods, tmp_path, device="cuda")
    outcomes = {record.method: (record.error, record.execution.get("captured")) for record in records}
    assert outcomes == dict.fromkeys(methods, (None, ["yes"]))


def test_a_run_depends_neither_on_its_neighbours_nor_on_a_restart(tmp_path, monkeypatch):
    sequence, settings = toy_tasks.write_sequence(tmp_path, 28), {"epochs": 30}
    together = run(sequence, ["elbo-gr", "degm", "lgm"], tmp_path / "together", settings, device="cuda", seeds=[0, 1])
    monkeypatch.setitem(toy_tasks.FAST, "epochs", 30)
    for record in together[::2]:
        interrupt(monkeypatch, sequence, record.method, tmp_path / "alone", 102, device="cuda", settings={})
        run(sequence, [record.method], tmp_path / "alone", device="cuda")
        torch.testing.assert_close(weights(tmp_path / "alone", record), weights(tmp_path / "together", record))


def test_steps_that_cannot_be_captured_still_run(tmp_path):
    (tmp_path / "mine.py").write_text(UNCAPTURABLE)
    records = run(toy_tasks.write_sequence(tmp_path, 28), [tmp_path / "mine.py", "finetune"], tmp_path, device="cuda")
    assert [record.status for record in records] == ["done"] * 3
    notes = {record.method: record.execution["captured"][0] for record in records}
    assert "synchroniz" in notes["waits"] and "differs" in notes["counts"] and notes["finetune"] == "yes"


def test_a_nan_inside_a_graph_is_found_with_its_step(tmp_path):
    from test_faults import BROKEN

    (tmp_path / "broken.py").write_text(BROKEN)
    (record,) = run(toy_tasks.write_sequence(tmp_path, 28), tmp_path / "broken.py", tmp_path, device="cuda")
    assert record.error == "In task 2, the vae loss is nan at step 4."


def test_metrics_agree_with_the_cpu():
    torch.manual_seed(0)
    x, y = torch.rand(2, 50, 3, 32, 32)
    for metric in (ssim, psnr):
        torch.testing.assert_close(metric(x.cuda(), y.cuda()).cpu(), metric(x, y), atol=1e-4, rtol=0)
    a, b = x.flatten(1), y.flatten(1)
    assert frechet_distance(a.cuda(), b.cuda()) == pytest.approx(frechet_distance(a, b), rel=1e-5)
    model, bits = Finetune(VaeSettings(), World()).cuda(), (torch.rand(200, 1, 28, 28, device="cuda") < 0.2).float()
    torch.manual_seed(1)
    fast = log_likelihood(model, bits, 1000)
    torch.manual_seed(1)
    assert abs((fast - log_likelihood(model.double(), bits.double(), 1000)).mean()) < 0.02
