"""Follows docs/own-method.md, word for word, as a new user would."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import bench

REPOSITORY = Path(__file__).parents[1]
TUTORIAL = (REPOSITORY / "docs/own-method.md").read_text().split("\n## ")[1]
VENV = os.environ.get("BENCH_WHEEL_VENV")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", TUTORIAL, re.DOTALL)


def test_the_tutorial_shows_the_example_which_is_short():
    assert blocks("python") == [(REPOSITORY / "examples/buffer_replay.py").read_text()]
    assert len(blocks("python")[0].splitlines()) < 60


@pytest.mark.skipif(not VENV, reason="BENCH_WHEEL_VENV names no environment with the built wheel")
def test_the_tutorial_ends_in_a_latex_table(tmp_path):
    (tmp_path / "buffer_replay.py").write_text(blocks("python")[0])
    (tmp_path / "clinic.toml").write_text(blocks("toml")[0])
    random = np.random.default_rng(0)
    for site, brightest in (("a", 100), ("b", 256)):
        (tmp_path / "scans" / site).mkdir(parents=True)
        for index in range(150):
            Image.fromarray(random.integers(0, brightest, (40, 50, 3), np.uint8)).save(
                tmp_path / "scans" / site / f"{index}.png"
            )
    environment = os.environ | {
        "PATH": f"{Path(VENV).resolve() / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": "",
    }
    script = "python -c 'import bench; print(bench.ROOT)'\n" + "".join(blocks("bash"))
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert Path(done.stdout.splitlines()[0]).is_relative_to(Path(VENV).resolve())

    table = (tmp_path / "table.tex").read_text().lower()
    assert all(word in table for word in (r"\begin{tabular}", "buffer-replay", "degm", "finetune", "smoke"))
    costs = bench.load_results(tmp_path / "runs").query("metric == 'stored_bytes'").groupby("method").value.mean()
    assert costs["buffer-replay"] - costs["finetune"] == 200 * 3 * 32 * 32
