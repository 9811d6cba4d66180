import base64
import os

import nbformat
from nbclient import NotebookClient

import bench

NOTEBOOK = bench.ROOT / "examples" / "own_data_and_method.ipynb"
AFTERWARDS = """
again = bench.run(sequence, BetaReplay, budget="smoke", set={"batch_size": 16})
BETA = 2
changed = bench.run(sequence, BetaReplay, budget="smoke", set={"batch_size": 16})
assert again[0].run == records[0].run != changed[0].run
changed
"""


def test_the_notebook_is_committed_without_outputs():
    assert not any(cell.get("outputs") for cell in nbformat.read(NOTEBOOK, 4).cells)


def test_the_notebook_goes_from_a_dataset_to_a_table_and_figures(tmp_path):
    notebook = nbformat.read(NOTEBOOK, 4)
    notebook.cells.append(nbformat.v4.new_code_cell(AFTERWARDS))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute(
        env=os.environ | {"PYTHONPATH": str(bench.ROOT), "IPYTHONDIR": str(tmp_path / "ipython")}
    )
    run, table, *figures, afterwards = [cell.outputs for cell in notebook.cells if cell.get("outputs")]

    notices, progress = run
    assert notices.name == "stdout" and "colour-2: 128 training and 32 test images" in notices.text
    assert progress.data["text/plain"].count(": done in") == 4
    assert '<progress value="1.000"></progress> 4 of 4 runs' in progress.data["text/html"]
    assert all(f">{text}" in table[0].data["text/html"] for text in ("beta-replay", "no replay", "mse"))
    assert [base64.b64decode(each[0].data["image/png"])[1:4] for each in figures] == [b"PNG", b"PNG"]
    assert "already done" in afterwards[1].data["text/plain"]
    assert afterwards[-1].data["text/plain"].startswith("[<Record discs_beta-replay_seed0_")

    # This process has never seen the class.
    [first, *_] = bench.load_results(tmp_path / "runs").query("method == 'beta-replay'")["run"]
    assert bench.load_model(tmp_path / "runs", run=first).sample(2).shape == (2, 3, 48, 48)
    curves = (tmp_path / "runs" / first / "curves.json").read_text()
    assert "reconstruction" in curves and "kl" in curves
