"""Imports go one way."""

import ast
import subprocess
import sys
from importlib.util import resolve_name

import pytest

from bench import ROOT

PACKAGE = ROOT / "bench" if (ROOT / "bench").is_dir() else ROOT
LAYERS = [
    "errors files provenance",
    "compilation precision spec",
    "networks data records",
    "method",
    "metrics",
    "training",
    "evaluation",
    "checking",
    "running reporting",
    "launch kernels",
    "api",
    "cli",
]
"""A package may import those on earlier lines."""
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names.split()}
PARTS = [*PACKAGE.glob("[!_]*.py"), *(path.parent for path in sorted(PACKAGE.glob("*/__init__.py")))]


def imported(source, package):
    """Modules of ours, by any statement or by a literal name given to `import_module`."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            names |= {f"{base}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            names |= {part.value for part in ast.walk(node.args[0]) if isinstance(part, ast.Constant)}
    return {name for name in names if name.startswith("bench.")} - {"bench.", "bench.ROOT"}


def imports_of(path):
    files = [path] if path.is_file() else path.rglob("*.py")
    packages = {file: file.relative_to(path.parent).parts[:-1] for file in files}
    return {
        name for file, parts in packages.items() for name in imported(file.read_text(), ".".join(["bench", *parts]))
    }


def test_every_form_of_import_is_seen():
    source = "import bench.a\nfrom bench import b\nfrom ..c import d\ndef f(): import_module(f'bench.e.{g}')"
    assert imported(source, "bench.x") == {"bench.a", "bench.b", "bench.c.d", "bench.e."}


@pytest.mark.parametrize("path", PARTS, ids=lambda path: path.stem)
def test_no_layer_imports_one_above_it(path):
    used = {name.split(".")[1] for name in imports_of(path)} - {path.stem}
    # The registry finds the methods.
    used -= {"methods"} if path.stem == "running" else set()
    assert {name for name in used if LEVEL[name] >= LEVEL[path.stem]} == set()


@pytest.mark.parametrize("folder", ["methods", "baselines"])
def test_methods_use_only_the_public_interface_and_each_other(folder):
    harness = {name for name in imports_of(ROOT / folder) if name.split(".")[1] not in ("methods", "baselines")}
    assert {name.rpartition(".")[0] for name in harness} == {"bench.method"}


def test_reporting_needs_no_torch():
    modules = ", ".join(f"bench.reporting.{path.stem}" for path in (PACKAGE / "reporting").glob("[!_]*.py"))
    program = f"import sys, bench.cli, bench.running.folders, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
