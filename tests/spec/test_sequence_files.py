import csv
from pathlib import Path

import pytest

from bench.data.catalogue import DATASETS
from bench.errors import BadInput
from bench.spec.sequence import TaskSequence, load_sequence, sequence_names

CLINIC = 'name = "clinic"\nsize = 32\nchannels = 3\n[[tasks]]\nname = "site a"\npath = "scans/a"\n'
PUBLISHED = Path(__file__).parents[3] / "shared/published.csv"


def saved(folder, text, encoding="utf-8"):
    (folder / "mine.toml").write_bytes(text.encode(encoding))
    return folder / "mine.toml"


@pytest.mark.parametrize("name", sequence_names())
def test_shipped_sequences_load_and_survive_json(name):
    sequence = load_sequence(name)
    assert sequence.name == name
    assert TaskSequence.model_validate_json(sequence.model_dump_json()) == sequence
    datasets = {task.dataset for task in sequence.tasks}
    assert datasets <= {*DATASETS, "fashion-sample"}
    assert sequence.pixel_range == ((-1, 1) if "celeba" in datasets else (0, 1))
    for task in sequence.tasks:
        unit = name.startswith("split-") or sequence.size == 28 or task.dataset in ("mnist", "fashion", "svhn")
        assert task.paper_range == ((0, 1) if unit else (-1, 1))


@pytest.mark.skipif(not PUBLISHED.exists(), reason="needs ../shared/published.csv")
def test_methods_and_task_names_are_the_published_ones():
    rows = list(csv.DictReader(PUBLISHED.read_text().splitlines()))
    for name in {row["sequence"] for row in rows}:
        own, sequence = [row for row in rows if row["sequence"] == name], load_sequence(name)
        assert set(sequence.methods) == {row["method"] for row in own}
        tasks = {task for row in own for task in row["task"].split(">")} - {"mean", "all"}
        assert tasks in (set(), {task.name for task in sequence.tasks})


def test_the_bounds_sequence_has_unit_variance_on_byte_pixels():
    mfi = load_sequence("mfi")
    assert (mfi.binary, mfi.size, mfi.settings) == (False, 28, {"epochs": 50})
    assert mfi.variance * 255**2 == pytest.approx(1)


def test_a_users_file_is_read_as_windows_saves_it(tmp_path):
    clean = load_sequence(saved(tmp_path, CLINIC))
    assert clean.tasks[0].path == tmp_path / "scans/a"
    assert (clean.binary, clean.tasks[0].dataset) == (False, "site a")
    assert load_sequence(saved(tmp_path, CLINIC.replace("\n", "\r\n"), "utf-8-sig")) == clean
    with pytest.raises(BadInput, match="UTF-8"):
        load_sequence(saved(tmp_path, CLINIC, "utf-16"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("size = 32", "size = 15", "from 16 to 256"),
        ("size = 32", "size = 32\ncrop = true", 'give "square"'),
        ('"scans/a"', '"a"\nclass_seed = 1', "go with split_by_class"),
        ('"scans/a"', '"a"\nsplit_by_class = 2\npart = 3', "from 1 to 2"),
        ("size = 32", "size = 32\nbinary = true", "binary at 32 is not supported"),
        ("size = 32", "size = 32\npixel_range = [0, 255]", r"\[0, 1\] or \[-1, 1\]"),
        ("channels", "chanels", "Did you mean 'channels'"),
        ("size = 32", 'size = "32"', "valid integer"),
        ("site a", "Mean", "summary rows"),
        ("clinic", "cofmi", "another name"),
        ("clinic", "../up", "names folders"),
        ('"scans/a"', '"a"\n[[tasks]]\nname = "site a"\npath = "b"', "two different tasks"),
        ('"scans/a"', "scans/a", "line 6"),
    ],
)
def test_mistakes_are_explained(tmp_path, old, new, message):
    with pytest.raises(BadInput, match=message):
        load_sequence(saved(tmp_path, CLINIC.replace(old, new)))


def test_mistakes_come_all_at_once(tmp_path):
    text = CLINIC.replace("32", "257").replace("channels = 3", "channels = 2\ncolour = 1").replace("site a", "all")
    with pytest.raises(BadInput) as error:
        load_sequence(saved(tmp_path, text))
    assert len(error.value.problems) == 4


def test_unknown_names_and_files(tmp_path):
    with pytest.raises(BadInput, match="Did you mean 'cccssm'"):
        load_sequence("ccssm")
    with pytest.raises(BadInput, match="no sequence file"):
        load_sequence(tmp_path / "absent.toml")
