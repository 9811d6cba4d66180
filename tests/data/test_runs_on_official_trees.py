import numpy as np
import official_trees
import pytest

import bench
from bench.data.catalogue import release
from bench.spec.sequence import load_sequence


@pytest.mark.parametrize(("name", "methods"), [("cccssm", ["finetune", "d-ts-kfd"]), ("cccosczc", ["degm"])])
def test_a_smoke_run_scores_every_task(name, methods, data_dir, tmp_path, monkeypatch):
    sequence = load_sequence(name)
    datasets = [release(task.dataset, sequence.size) for task in sequence.tasks]
    official_trees.install(data_dir, monkeypatch, datasets, train=65, test=8)
    bench.run(name, methods, budget="smoke", device="cpu", data_dir=data_dir, out=tmp_path / "runs")
    results = bench.load_results(tmp_path / "runs")
    final = results[(results.metric == "mse") & (results.after_task == len(datasets)) & (results.task != "mean")]
    assert set(zip(final.method, final.task, strict=True)) == {(m, t.name) for m in methods for t in sequence.tasks}
    assert np.all((final.value > 0) & (final.value < 1))


def test_a_run_without_data_lists_all_that_is_missing(data_dir, tmp_path):
    with pytest.raises(bench.BadInput) as error:
        bench.run("cccosczc", "finetune", budget="smoke", device="cpu", data_dir=data_dir, out=tmp_path / "runs")
    assert len(error.value.problems) == 8
    assert all("bench data add" in problem for problem in error.value.problems)
    assert not (tmp_path / "runs").exists()
