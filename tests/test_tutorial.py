"""Follows docs/own-method.md and docs/own-sampler.md, word for word, as a new user would."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import bench
from bench.records import read_records

REPOSITORY = Path(__file__).parents[1]
METHOD = (REPOSITORY / "docs/own-method.md").read_text().split("\n## ")[1]
SAMPLER = (REPOSITORY / "docs/own-sampler.md").read_text()
VENV = os.environ.get("BENCH_WHEEL_VENV")
needs_the_wheel = pytest.mark.skipif(not VENV, reason="BENCH_WHEEL_VENV names no environment with the built wheel")


def blocks(tutorial, language):
    return re.findall(rf"```{language}\n(.*?)```", tutorial, re.DOTALL)


def follow(tutorial, folder):
    """Returns what its commands print."""
    for name, language in zip(re.findall(r"`(\w+\.(?:py|toml))`", tutorial), ("python", "toml"), strict=True):
        (folder / name).write_text(blocks(tutorial, language)[0])
    environment = os.environ | {
        "PATH": f"{Path(VENV).resolve() / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": "",
    }
    script = "python -c 'import bench; print(bench.ROOT)'\n" + "".join(blocks(tutorial, "bash"))
    done = subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert Path(done.stdout.splitlines()[0]).is_relative_to(Path(VENV).resolve())
    return done.stdout


@pytest.mark.parametrize(("tutorial", "example"), [(METHOD, "buffer_replay"), (SAMPLER, "own_flow")], ids="12")
def test_the_tutorial_shows_the_example_which_is_short(tutorial, example):
    assert blocks(tutorial, "python") == [(REPOSITORY / f"examples/{example}.py").read_text()]
    assert len(blocks(tutorial, "python")[0].splitlines()) < 60


@needs_the_wheel
def test_the_tutorial_ends_in_a_latex_table(tmp_path):
    random = np.random.default_rng(0)
    for site, brightest in (("a", 100), ("b", 256)):
        (tmp_path / "scans" / site).mkdir(parents=True)
        for index in range(150):
            Image.fromarray(random.integers(0, brightest, (40, 50, 3), np.uint8)).save(
                tmp_path / "scans" / site / f"{index}.png"
            )
    follow(METHOD, tmp_path)

    table = (tmp_path / "table.tex").read_text().lower()
    assert all(word in table for word in (r"\begin{tabular}", "buffer-replay", "degm", "finetune", "smoke"))
    costs = bench.load_results(tmp_path / "runs").query("metric == 'stored_bytes'").groupby("method").value.mean()
    assert costs["buffer-replay"] - costs["finetune"] == 200 * 3 * 32 * 32


@needs_the_wheel
def test_the_sampler_learns_and_ends_in_a_latex_table(tmp_path):
    """With a fifth of the epochs."""
    printed = follow(SAMPLER.replace("classes = 10\n", "classes = 10\nbudgets.quick.epochs = 1\n"), tmp_path)
    assert "ranked by fid" in printed and "note " not in printed and "theirs (outside samples)" in printed
    table = (tmp_path / "table.tex").read_text().lower()
    assert all(word in table for word in (r"\begin{tabular}", "own-flow", "replay=false", "real images", "quick"))
    fids = {
        "outside" if record.outside else record.method_settings["replay"]: record.final("fid")
        for _, record in read_records(tmp_path / "runs")
    }
    assert fids[True] < 0.7 * fids[False] and fids["outside"] == pytest.approx(fids[True], rel=0.2)
