import inspect
import shutil
import sys

import pytest

import bench
from bench.running import registry
from bench.running.sources import imported_files

MINE = """from bench.method import OneVae


class Mine(OneVae):
    name = "mine"

    def loss(self, batch):
        return super().loss(batch)
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text(MINE)
    return tmp_path / "mine.py"


def run(methods, out):
    return bench.run("demo", methods, budget="smoke", device="cpu", out=out)[0]


def source_hash(file):
    return registry.from_file(file)[0].source.file_hash


def test_an_edited_method_neither_resumes_nor_shares_a_cell(mine, tmp_path):
    first = run(mine, tmp_path)
    mine.write_text(MINE.replace("return super", "return 0 * super"))
    second = run(mine, tmp_path)
    assert first.status == second.status == "done"
    assert first.method_hash != second.method_hash and first.configuration != second.configuration
    assert first.final("ll") != second.final("ll")
    assert "0 * super" not in inspect.getsource(type(bench.load_model(tmp_path, run=first.run)))
    shutil.rmtree(tmp_path / first.run / "source")
    with pytest.raises(bench.BadInput, match="source has changed"):
        bench.load_model(tmp_path, run=first.run)


def test_line_ends_a_byte_order_mark_and_the_place_do_not_change_the_hash(mine, tmp_path):
    (tmp_path / "Copy.PY").write_bytes(b"\xef\xbb\xbf" + MINE.replace("\n", "\r\n").encode())
    assert source_hash(tmp_path / "Copy.PY") == source_hash(mine)


def test_modules_beside_the_file_are_imported_and_hashed(mine, tmp_path):
    (tmp_path / "my_parts").mkdir()
    (tmp_path / "my_parts/layers.py").write_text("from .sizes import WIDTH\n")
    (tmp_path / "my_parts/sizes.py").write_text("WIDTH = 1\n")
    mine.write_text(f"from my_parts.layers import WIDTH\n{MINE}    version = WIDTH\n")
    before = source_hash(mine)
    (tmp_path / "unrelated.py").write_text("pass\n")
    assert source_hash(mine) == before
    (tmp_path / "my_parts/sizes.py").write_text("WIDTH = 20\n")
    assert source_hash(mine) != before
    assert registry.from_file(mine)[0].kind.version == 20


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (MINE.replace("(OneVae):", "(OneVae)"), r'mine.py", line 4(.|\n)*SyntaxError'),
        (MINE + "missing\n", r'mine.py", line 9(.|\n)*NameError'),
        (MINE + "raise SystemExit(3)\n", r'mine.py", line 9'),
        (MINE.replace('name = "mine"', ""), "defines no method"),
        (MINE.replace('"mine"', '"degm"'), "belongs to a built-in"),
        (MINE.replace('"mine"', '"../up"'), "cannot name a method"),
        (MINE + "    Settings = dict\n", "Settings must be a subclass"),
        (MINE + "class Twin(Mine):\n    name = 'mine'\n", "Two methods are named"),
    ],
)
def test_a_mistake_in_the_file_is_named_before_training(mine, tmp_path, source, message):
    mine.write_text(source)
    with pytest.raises(bench.BadInput, match=message) as raised:
        run(mine, tmp_path / "runs")
    assert "registry.py" not in str(raised.value)
    assert not (tmp_path / "runs").exists()


def test_a_mistake_in_training_shows_her_line_and_spares_the_other_runs(mine, tmp_path, cli):
    mine.write_text(MINE.replace("super().loss(batch)", "batch.pictures.sum()"))
    done = cli("run", "--sequence", "demo", "--budget", "smoke", "--methods", f"{mine},finetune", "--out", tmp_path)
    assert done.exit_code == 1
    assert f'Traceback (most recent call last):\n  File "{mine}", line 8, in loss' in done.stderr
    assert "line 8" in next(tmp_path.glob("*/error.log")).read_text()
    assert "1 done, 1 failed" in cli("status", tmp_path).stdout


def test_an_installed_package_offers_its_method_through_an_entry_point(tmp_path, monkeypatch, cli):
    site = tmp_path / "site"
    (site / "her_lab").mkdir(parents=True)
    (site / "her_lab/__init__.py").write_text("")
    (site / "her_lab/parts.py").write_text("")
    (site / "her_lab/method.py").write_text(f"from . import parts\n{MINE}")
    (site / "her_lab-1.0.dist-info").mkdir()
    (site / "her_lab-1.0.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: her-lab\nVersion: 1.0\n")
    points = "[lifelong_bench.methods]\nmine = her_lab.method:Mine\nbroken = her_lab.gone:Mine\n"
    (site / "her_lab-1.0.dist-info/entry_points.txt").write_text(points)
    monkeypatch.syspath_prepend(site)

    assert "mine" in cli("list").stdout
    record = run("mine", tmp_path / "runs")
    assert record.status == "done"
    (site / "her_lab/parts.py").write_text("# edited\n")
    assert record.method_hash not in (None, registry.find("mine").source.file_hash)
    with pytest.raises(bench.BadInput, match="No module named 'her_lab.gone'"):  # noqa: RUF043
        registry.find("broken")
    (site / "her_lab/parts.py").write_text("edited = True\n")
    assert bench.load_model(tmp_path / "runs").name == "mine"


@pytest.mark.parametrize("statement", ["from parts.size import UNITS", "import parts.size; UNITS = parts.size.UNITS"])
def test_two_files_each_get_their_own_neighbours_even_when_they_import_late(tmp_path, statement):
    for name, units in (("few", 3), ("many", 50)):
        (tmp_path / name / "parts").mkdir(parents=True)
        (tmp_path / name / "parts/size.py").write_text(f"from base import ONE\nUNITS = {units} * ONE\n")
        (tmp_path / name / "base.py").write_text("ONE = 1\n")
        late = f"    def grow(self, plan):\n        {statement}\n        self.units = UNITS\n"
        (tmp_path / name / "method.py").write_text(MINE.replace('"mine"', repr(name)) + late)
    run([tmp_path / "few/method.py", tmp_path / "many/method.py"], tmp_path / "runs")
    assert [bench.load_model(tmp_path / "runs", method=name).units for name in ("few", "many")] == [3, 50]
    assert "parts" not in sys.modules and "base" not in sys.modules


def test_her_own_oserror_fails_her_run_alone(mine, tmp_path):
    mine.write_text(MINE.replace("return super().loss(batch)", "raise PermissionError(13, 'Not yours')"))
    hers, other = bench.run("demo", [mine, "finetune"], budget="smoke", device="cpu", out=tmp_path)
    assert (hers.status, other.status) == ("failed", "done") and "Not yours" in hers.error


def test_a_package_that_pip_put_on_the_path_is_not_the_users_source(tmp_path, monkeypatch):
    for name in ("bought", "made"):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}.py").write_text("")
        monkeypatch.syspath_prepend(tmp_path / name)
    (tmp_path / "bought" / "bought-1.dist-info").mkdir()
    (tmp_path / "bought" / "bought-1.dist-info" / "RECORD").write_text("bought.py,,\n")
    assert [path.name for path in imported_files(b"import bought, made", ())] == ["made.py"]
