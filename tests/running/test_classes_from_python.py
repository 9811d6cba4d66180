import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import pytest
from test_every_method import interrupt
from toy_tasks import run, same_weights, weights, write_sequence

import bench
from bench.errors import BadInput
from bench.method import OneVae
from bench.running.from_python.methods import methods_of
from bench.running.registry import from_file

CELLS = [
    """
import enum, functools, pathlib, types
from dataclasses import dataclass
import numpy as np
import scipy.stats
import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import nn
from bench.method import *
""",
    """
UNUSED, SCALE = 1, 0.5
TABLE = {"weights": torch.tensor([1.0, 2.0]), "grid": np.arange(3), "top": float("inf"), "kinds": {"b", "a"}}
SHAPES = (lambda a, b: a, lambda a, b: b)
OPTIONS = types.SimpleNamespace(act=functools.partial(F.leaky_relu, negative_slope=0.1), where=pathlib.Path("x"))
SEEN = []

class Mode(enum.Enum):
    SOFT = 1

@dataclass(frozen=True)
class Config:
    floor: float = 0.0
    mode: Mode = Mode.SOFT

CONFIG = Config(floor=np.float32(0.25))

@torch.enable_grad()
def weighted(loss):
    # A helper.
    SEEN.append(1)
    return SCALE * inner(loss) * TABLE["weights"][0] + CONFIG.floor + scipy.stats.norm.cdf(0)

def inner(loss):
    return SHAPES[0](loss, None)

class Gate(nn.Module):
    def forward(self, x):
        return OPTIONS.act(x)

class MineSettings(VaeSettings):
    depth: PositiveInt = 2
""",
    '''
class Mine(OneVae[MineSettings]):
    """Its docstring."""
    name = "mine"
    factor = SCALE

    def loss(self, batch):
        return Gate()(weighted(super().loss(batch)))
''',
]


@pytest.fixture
def notebook(monkeypatch, tmp_path):
    """Runs cells as IPython does, and gives the namespace."""
    shell = pytest.importorskip("IPython.core.interactiveshell").InteractiveShell
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    kernel = shell(config=import_module("traitlets.config").Config({"HistoryManager": {"enabled": False}}))

    def run_cells(*cells):
        for cell in cells:
            kernel.run_cell(cell, store_history=True).raise_error()
        return kernel.user_ns

    yield run_cells
    kernel.cleanup()


@pytest.fixture
def methods(tmp_path):
    def found(*kinds):
        each = [method for kind in kinds for method in methods_of(kind, tmp_path / "data", kinds)]
        return {method.name: method.source and method.source.code_hash for method in each}

    return found


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("# A helper.", "# Other words.\n", True),
        ("Its docstring", "Other words", True),
        ("UNUSED, SCALE = 1", "UNUSED, SCALE = 2", True),
        ("1, 0.5", "1, 0.6", False),
        ("[1.0, 2.0]", "[1.5, 2.0]", False),
        ("(loss, None)", "(2 * loss, None)", False),
        ("(lambda a, b: a,", "(lambda a, b: -a,", False),
        ("slope=0.1", "slope=0.2", False),
        ("float32(0.25)", "float32(0.5)", False),
        ("PositiveInt = 2", "PositiveInt = 3", False),
        ("OPTIONS.act(x)", "OPTIONS.act(-x)", False),
        ("Gate()(", "abs(", False),
    ],
)
def test_a_class_is_known_by_all_that_it_uses(notebook, methods, old, new, is_same):
    first = methods(notebook(*CELLS)["Mine"])
    edited = [cell.replace(old, new) for cell in CELLS]
    assert edited != CELLS and (methods(notebook(*edited)["Mine"]) == first) == is_same
    assert methods(notebook(*CELLS)["Mine"]) == first


@pytest.mark.parametrize(
    ("cell", "advice"),
    [
        ("SCALE = 3", "`Mine.factor` differs"),
        ("Mine.version = 2", "`Mine.version` differs"),
        ("Mine.loss = lambda self, batch: 0", "differs"),
        ("class MineSettings(VaeSettings):\n    depth: int = 5", "`Mine.Settings.depth` differs"),
        ("SCALE = nn.Linear(2, 2)", "`SCALE`, which holds a Linear"),
        ("def inner(loss):\n    return globals().get('UNUSED') * loss", r"calls globals\(\)"),
        ("exec('def inner(loss): return loss')", "source of `inner`"),
        ("class Mine(Mine):\n    pass", "needs a `name` of its own"),
        ("class Mine(Mine):\n    name = 'again'", "Mine"),
        ("class Mine(OneVae):\n    name = 'degm'", "belongs to a built-in method"),
        ("Mine = Gate", "Gate is no method"),
    ],
)
def test_a_class_that_its_source_does_not_give_is_refused(notebook, methods, cell, advice):
    with pytest.raises(BadInput, match=advice):
        methods(notebook(*CELLS, cell)["Mine"])


def test_a_class_resumes_goes_to_a_worker_and_loads_again(notebook, tmp_path, monkeypatch, cli):
    sequence, kind = write_sequence(tmp_path, 28, tasks=2), notebook(*CELLS)["Mine"]
    with ThreadPoolExecutor() as pool:
        [whole] = pool.submit(run, sequence, kind, tmp_path / "whole", {"mine.depth": 4}).result()
    interrupt(monkeypatch, sequence, kind, tmp_path / "cut", 7, settings={"mine.depth": 4})
    [resumed] = run(sequence, [notebook(*CELLS)["Mine"]], tmp_path / "cut", {"mine.depth": 4})
    assert (whole.error, resumed.run) == (None, whole.run)
    assert same_weights(weights(tmp_path / "whole", whole), weights(tmp_path / "cut", resumed))
    notebook("del Mine, weighted")
    shutil.rmtree(tmp_path / "cache")
    assert bench.load_model(tmp_path / "cut").settings.depth == 4
    assert cli("eval", tmp_path / "cut").exit_code == 0


def test_a_scripts_class_is_known_by_its_helpers_and_not_by_its_other_lines(tmp_path):
    (tmp_path / "helpers.py").write_text("def halved(x):\n    return x / 2\n")
    (tmp_path / "script.py").write_text("""
from __future__ import annotations
import argparse, pathlib, helpers, importlib
from bench.method import OneVae
from bench.running.from_python.methods import methods_of
options = argparse.Namespace(rate=1)

class Mine(OneVae):
    name = "mine"
    def loss(self, batch) -> Later:
        return options.rate * helpers.halved(super().loss(batch))

def known():
    [method] = methods_of(Mine, pathlib.Path("data"))
    assert "known" not in method.source.code
    return method.source.code_hash

first, options.rate = known(), 2
second = known()
pathlib.Path("helpers.py").write_text("def halved(x):\\n    return x / 2.001\\n")
importlib.reload(helpers)
assert len({first, second, known()}) == 3
""")
    subprocess.run([sys.executable, "-B", "script.py"], cwd=tmp_path, check=True)


def test_an_imported_class_is_its_files_method(tmp_path, monkeypatch, methods):
    text = "from bench.method import OneVae\nRATE = 1\nclass Mine(OneVae):\n name = 'mine'\n def loss(self, b): RATE\n"
    (tmp_path / "lab_package").mkdir()
    (tmp_path / "lone_method.py").write_text(text)
    (tmp_path / "lab_package/rates.py").write_text("RATE = 1")
    (tmp_path / "lab_package/mine.py").write_text(text.replace("RATE = 1", "from lab_package.rates import RATE"))
    monkeypatch.syspath_prepend(tmp_path)
    lone, packaged = import_module("lone_method"), import_module("lab_package.mine")
    assert methods(lone.Mine)["mine"] == from_file(tmp_path / "lone_method.py")[0].source.code_hash
    lone.RATE = 2
    with pytest.raises(BadInput, match="`RATE` differs"):
        methods(lone.Mine)
    first = methods(packaged.Mine)
    (tmp_path / "lab_package/rates.py").write_text("RATE = 1; OTHER = 2")
    assert methods(packaged.Mine) != first


def test_a_class_made_by_a_function_is_known_by_its_arguments(methods):
    def make(rate):
        class Made(OneVae):
            name = "made"

            def loss(self, batch):
                return rate * super().loss(batch)

        return Made

    assert methods(make(1)) == methods(make(1)) != methods(make(2))


def test_backbones_and_strategies_meet(notebook, methods):
    own = notebook(
        CELLS[0],
        "class Blank(Backbone):\n name = 'blank'\n def loss(self, batch): ...\n def sample(self, count): ...",
        "class Idle(Strategy):\n name = 'idle'",
    )
    alone, both = methods(own["Blank"]), methods(own["Blank"], own["Idle"])
    assert {"blank-replay", "blank-idle", "flow-idle"} <= both.keys() and alone.items() < both.items()
    assert methods(import_module("bench.methods.degm").Degm) == {"degm": None}
