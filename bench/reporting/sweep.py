"""Runs that differ in one setting, side by side. They are not ranked, since their conditions may differ."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from bench.errors import BadInput, unknown
from bench.records import Record
from bench.records.identity import digest
from bench.records.rates import RATE, own_rate_key, rate_of
from bench.reporting.columns import columns_of
from bench.reporting.formats import Cell, Table
from bench.reporting.labels import heading, method_label, overrides, setting_text
from bench.reporting.runs import Ranking, conditions, entries, group, retitle_namesakes, views
from bench.reporting.selection import Selection
from bench.reporting.table import check_metric, score_table, with_real_images

_CHANGE_THE_DATA = ("train_limit", "test_limit", "split")


@dataclass
class Sweep(Ranking):
    setting: str

    def value(self, record: Record) -> Any:
        return _value(record, self.setting)

    def series(self, record: Record) -> str:
        """The method, with whatever else was changed."""
        return method_label(record, without=_spellings(record, self.setting))

    @property
    def varies(self) -> bool:
        return len({setting_text(self.value(entry.first)) for entry in self.entries}) > 1


def _spellings(record: Record, setting: str) -> list[str]:
    """The overrides that the user means: `threshold` and `degm.threshold` also name `degm-elbo.threshold`."""
    if setting in record.protocol:
        return [key for key in record.settings if key == setting or (setting == RATE and key == own_rate_key(record))]
    family, _, name = setting.rpartition(".")
    related = not family or f"{record.method}-".startswith(f"{family}-")
    return [key for key in record.settings if key == setting or (related and key.endswith(f".{name}"))]


def _value(record: Record, setting: str) -> Any:
    if setting == "order":
        return record.tasks
    name = setting.rpartition(".")[2]
    if setting == RATE or (name == RATE and own_rate_key(record)):
        return rate_of(record)
    if setting in record.protocol:
        return record.protocol[setting]
    for key in _spellings(record, setting):
        return record.settings[key]
    # A threshold left unset comes from the sequence, and shows only in the decisions made with it.
    defaults = [record.method_settings.get(name), *(decision.plan.get(name) for decision in record.decisions)]
    return next((value for value in defaults if value is not None), "default")


def _held_fixed(record: Record, setting: str) -> str:
    fixed = conditions(record)
    fixed.pop(setting, None)
    if setting == "order":
        fixed["tasks"] = sorted(record.tasks)
    if setting in _CHANGE_THE_DATA:
        del fixed["data"]
        fixed.pop("replay_scale", None)
    return digest(fixed)


def sweeps(records: Iterable[Record], setting: str) -> list[Sweep]:
    """One sweep for each set of other conditions, with every method that had the setting changed."""
    found = []
    for _, runs in sorted(group(views(records), lambda record: _held_fixed(record, setting)).items()):
        if swept := {record.method for record in runs if _spellings(record, setting)}:
            found.append(_sweep([record for record in runs if record.method in swept], setting))
    retitle_namesakes(found)
    return found


def _sweep(records: list[Record], setting: str) -> Sweep:
    sweep = Sweep(f"{heading(records[0], without=[setting])}: sweep over {setting}", [], setting)
    for runs in group(records, lambda record: setting_text(sweep.value(record))).values():
        sweep.entries += entries(runs, sweep.series)

    def position(record: Record) -> tuple[bool, str, bool, Any]:
        value = sweep.value(record)
        numeric = isinstance(value, int | float)
        return record.ceiling, sweep.series(record), not numeric, value if numeric else setting_text(value)

    sweep.entries.sort(key=lambda entry: position(entry.first))
    return sweep


def all_sweeps(records: Sequence[Record]) -> list[Sweep]:
    """Every setting that takes two values or more while the rest stay fixed."""
    settings = sorted({key for record in views(records) for key in overrides(record)})
    found = [sweep for setting in settings for sweep in sweeps(records, setting) if sweep.varies]
    runs = [(sweep.setting, {entry.first.run for entry in sweep.entries}) for sweep in found]

    def is_repeated(setting: str, own: set[str]) -> bool:
        """A preset's sweep is part of its family's, and one over the shared rate may be just a method's own."""
        alike = [(key, other) for key, other in runs if key.rpartition(".")[2] == setting.rpartition(".")[2]]
        return any(own < other or (own == other and setting == RATE != key) for key, other in alike)

    return [sweep for sweep, own in zip(found, runs, strict=True) if not is_repeated(*own)]


def sweep_tables(
    records: Sequence[Record], setting: str, metric: str | None = None, selection: Selection | None = None
) -> list[Table]:
    check_metric(records, metric)
    name = setting.rpartition(".")[2]
    is_shared = any(name in record.protocol and name in record.settings for record in records)
    if is_shared and not any(_spellings(record, setting) for record in records):
        setting = name  # a record spells `--set degm.epochs=2` as `epochs`
    found = sweeps(records, setting)
    if not found:
        changed = {key for record in records for key in record.settings}
        raise BadInput(f"{unknown('swept setting', setting, changed)} No run here was given `--set {setting}=...`.")
    selection = selection or Selection()
    return [side_by_side(sweep, metric, selection) for sweep in selection.apply(found, metric)]


def side_by_side(sweep: Sweep, metric: str | None = None, selection: Selection | None = None) -> Table:
    selection = selection or Selection()
    usual = columns_of(sweep, metric, costs=("components", "parameters", "train_seconds"))
    columns = selection.choose(sweep, metric, usual)
    rows = with_real_images(sweep.entries, sweep, columns)
    table = score_table(sweep, sweep.title + (f": {metric}" if metric else ""), rows, columns, selection, ranked=False)
    table.header.insert(1, sweep.setting)
    table.label_columns = 2
    for entry, row, fields in zip(rows, table.rows, table.data, strict=True):
        value = "" if [entry] == sweep.real else sweep.value(entry.first)
        number = value if isinstance(value, int | float) else None
        row.insert(1, Cell(setting_text(value), number))
        fields |= {"swept": sweep.setting, "swept_value": setting_text(value) if number is None else number}
    table.notes.insert(0, "Side by side, not ranked. Choose settings on split=validation, never on the test set.")
    return table
