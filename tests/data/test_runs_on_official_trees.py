import json
from itertools import repeat

import numpy as np
import official_trees
import pytest

import bench
from bench.data.catalogue import release
from bench.spec.sequence import load_sequence


def scored(runs, sequence):
    results = bench.load_results(runs)
    final = results[(results.metric == "mse") & (results.after_task == len(sequence.tasks)) & (results.task != "mean")]
    assert np.all((final.value > 0) & (final.value < 1))
    return set(zip(final.method, final.task, strict=True))


def test_from_an_empty_folder_and_bad_hosts_to_the_headline_table(host, cli, data_dir, tmp_path, monkeypatch):
    counts = {"train": 65, "test": 8}
    (celeba,), (cacd,), (cifar10,), mnist = (host.offer(n, **counts) for n in ("celeba", "cacd", "cifar10", "mnist"))
    host.offer("svhn", [host.lost_address, host.address], **counts)
    host.answers = {
        celeba: iter(["page", 429, "a tenth"]),
        cacd: repeat("a tenth"),
        cifar10: iter(["a tenth", *[503] * 10]),
        f"/copy{cifar10}": iter([429]),
        mnist[2]: iter(["hang up", 503]),
        f"/copy{mnist[2]}": repeat("other bytes"),
    }
    status, output, errors = cli("data", "fetch", "cccssm")
    assert (status, output.count("is ready")) == (2, 5)
    assert errors.splitlines()[-2] == "Left to do, for 1 of 6 datasets:"
    assert "Get Imagenet32_train_npz.zip from" in errors.splitlines()[-1]

    (zipped,) = official_trees.downsampled_imagenet(32, tmp_path, monkeypatch, count=80)
    assert cli("data", "add", "imagenet", zipped).exit_code == 0
    assert cli("data", "fetch", "cccssm").exit_code == 0

    runs = tmp_path / "runs"
    options = ["--methods", "all", "--budget", "smoke", "--device", "cpu", "--out", runs]
    status, output, _ = cli("run", "--sequence", "cccssm", *options)
    assert status == 0
    sequence = load_sequence("cccssm")
    records = [json.loads(path.read_text()) for path in runs.glob("*/record.json")]
    methods = {record["method"] for record in records}
    assert methods > set(sequence.methods)
    assert all(method in output for method in methods)
    assert scored(runs, sequence) == {(method, task.name) for method in methods for task in sequence.tasks}
    for record in records:
        assert (record["status"], record["substituted"]) == ("done", {})
        assert record["releases"] == {"celeba": "aligned JPEG", "imagenet": "32x32 .npz"}


def test_a_smoke_run_scores_every_task_at_64_pixels(data_dir, tmp_path, monkeypatch):
    sequence = load_sequence("cccosczc")
    datasets = [release(task.dataset, sequence.size) for task in sequence.tasks]
    official_trees.install(data_dir, monkeypatch, datasets, train=65, test=8)
    bench.run("cccosczc", "degm", budget="smoke", device="cpu", data_dir=data_dir, out=tmp_path / "runs")
    assert scored(tmp_path / "runs", sequence) == {("degm", task.name) for task in sequence.tasks}


def test_a_run_without_data_lists_all_that_is_missing(data_dir, tmp_path):
    with pytest.raises(bench.BadInput) as error:
        bench.run("cccosczc", "finetune", budget="smoke", device="cpu", data_dir=data_dir, out=tmp_path / "runs")
    assert len(error.value.problems) == 8
    assert all("bench data add" in problem for problem in error.value.problems)
    assert not (tmp_path / "runs").exists()
