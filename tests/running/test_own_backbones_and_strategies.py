"""The file that docs/strategies.md shows, as a user would run it."""

import re
from pathlib import Path

import pytest
import toy_tasks

import bench
from bench.errors import BadInput
from bench.method import Strategy
from bench.running import registry

EXAMPLE = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/strategies.md").read_text(), re.S)[0]
STRATEGIES = ("finetune", "joint", "buffer", "replay", "ewc", "ensemble")
BACKBONES = ("vae", "gan", "flow", "autoregressive")


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "mine.py").write_text(EXAMPLE)
    return tmp_path / "mine.py"


def names(methods):
    return {method.name for method in methods}


def test_only_combinations_that_make_sense_are_built_in():
    combined = {name: method.kind for name, method in registry.built_in().items() if issubclass(method.kind, Strategy)}
    assert combined.keys() == {f"{b}-{s}" for b in BACKBONES for s in STRATEGIES} | {"flow-distil"}
    assert not registry.built_in().keys() & {*BACKBONES, "buffer", "replay", "distil", "ensemble"}
    for name, kind in combined.items():
        assert (kind.ceiling, kind.own_networks) == (name.endswith("joint"), name.startswith(("flow", "auto"))), name
    assert names(registry.from_file(bench.ROOT / "baselines/strategies/ewc.py")) == {f"{b}-ewc" for b in BACKBONES}


def test_her_backbone_gets_every_strategy_and_her_strategy_every_backbone(mine):
    expected = {f"independent-{s}" for s in STRATEGIES} | {f"{b}-shrink" for b in (*BACKBONES, "independent")}
    before = registry.from_file(mine)
    assert names(before) == expected
    mine.write_text(EXAMPLE.replace("0.9", "0.5"))
    assert not {m.source.code_hash for m in before} & {m.source.code_hash for m in registry.from_file(mine)}


def test_her_methods_run_and_open_again(mine, tmp_path):
    mine.write_text("from bench.method import Backbone, OneVae\nclass Mine(OneVae, Backbone):\n    name = 'mine'\n")
    sequence = toy_tasks.write_sequence(tmp_path, 28, tasks=2)
    settings = {"mine-buffer.capacity": 7, "mine-ewc.fisher_images": 2}
    records = toy_tasks.run(sequence, [str(mine)], tmp_path / "runs", settings)
    assert [record.error for record in records] == [None] * len(STRATEGIES)
    assert len(bench.load_model(tmp_path / "runs", method="mine-buffer").images) == 7
    assert len(bench.load_model(tmp_path / "runs", method="mine-ensemble").members) == 2


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("name = 'replay'", "belongs to a built-in"),
        ("name = 'x'; suits = lambda backbone: False", "accepts no backbone"),
    ],
)
def test_a_strategy_that_makes_no_new_method_is_refused(mine, body, message):
    mine.write_text(f"from bench.method import Strategy\nclass Mine(Strategy):\n    {body}\n")
    with pytest.raises(BadInput, match=message):
        registry.from_file(mine)


def test_her_strategy_leaves_out_the_backbones_that_cannot_take_the_images(mine, tmp_path):
    mine.write_text("from bench.method import Strategy\nclass Mine(Strategy):\n    name = 'mine'\n")
    records = toy_tasks.run(toy_tasks.write_sequence(tmp_path, 28, tasks=1), [str(mine)], tmp_path / "runs")
    assert {(record.method, record.error) for record in records} == {("vae-mine", None), ("autoregressive-mine", None)}
