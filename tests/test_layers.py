"""Imports go one way."""

import ast
import subprocess
import sys

import pytest

from bench import ROOT

PACKAGE = ROOT / "bench" if (ROOT / "bench").is_dir() else ROOT
ABOVE_TRAINING = {"cli", "running", "reporting", "methods", "baselines", "kernels", "checking", "bounds", "studies"}
FORBIDDEN = {
    PACKAGE / "method": ABOVE_TRAINING | {"training", "data", "metrics"},
    PACKAGE / "training": ABOVE_TRAINING,
    PACKAGE / "data": ABOVE_TRAINING,
    PACKAGE / "metrics": ABOVE_TRAINING,
    PACKAGE / "reporting": ABOVE_TRAINING - {"reporting"} | {"training", "metrics", "method"},
    PACKAGE / "running": {"cli", "methods", "baselines"},
}


def imported(folder):
    nodes = [node for file in folder.rglob("*.py") for node in ast.walk(ast.parse(file.read_text()))]
    names = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    names |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    return {name for name in names if name.startswith("bench.")}


@pytest.mark.parametrize("folder", FORBIDDEN, ids=lambda folder: folder.name)
def test_no_layer_imports_one_above_it(folder):
    assert not {name.split(".")[1] for name in imported(folder)} & FORBIDDEN[folder]


@pytest.mark.parametrize("folder", ["methods", "baselines"])
def test_methods_use_only_the_public_interface(folder):
    shared = ("bench.methods.", "bench.baselines.")
    assert {name for name in imported(ROOT / folder) if not name.startswith(shared)} == {"bench.method"}


def test_reading_records_needs_no_torch():
    program = "import sys, bench.cli, bench.reporting.table, bench.running.folders; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
