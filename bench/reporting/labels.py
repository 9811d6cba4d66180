"""How a run is named in titles, rows and files."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from bench.records import Record
from bench.records.identity import digest
from bench.spec.settings import TEST_SET, TRAINING, tagged


def setting_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(setting_text, value))
    return value if isinstance(value, str) else json.dumps(value).removesuffix(".0")


def assignments(settings: Mapping[str, Any], separator: str = ", ") -> str:
    return separator.join(f"{key}={setting_text(value)}" for key, value in sorted(settings.items()))


def overrides(record: Record) -> dict[str, Any]:
    """The changed settings that bear on the result. A key with a dot concerns the method alone."""
    own = {f"{record.method}.kds_extractor": record.kds_features} if "kds_extractor" in record.settings else {}
    return tagged(record.settings, TRAINING | TEST_SET) | (own if record.kds_features else {})


def stand_ins(record: Record) -> str:
    return ", ".join(f"{source} for {dataset}" for dataset, source in sorted(record.substituted.items()))


def heading(record: Record, without: Iterable[str] = ()) -> str:
    """Names the conditions, so that no reduced budget or stand-in goes unlabelled."""
    substituted = f"substituted data: {stand_ins(record)}" if record.substituted else ""
    return ", ".join(filter(None, [_setup(record), assignments(_changed(record, without)), substituted]))


def brief_heading(record: Record, without: Iterable[str] = ()) -> str:
    """The same where room is short: a long list is counted, not spelt out."""
    changed = _changed(record, without)
    settings = assignments(changed) if len(changed) < 3 else f"{len(changed)} changed settings"
    return ", ".join(filter(None, [_setup(record), settings, "substituted data" * bool(record.substituted)]))


def _changed(record: Record, without: Iterable[str]) -> dict[str, Any]:
    return {key: value for key, value in overrides(record).items() if "." not in key and key not in without}


def _setup(record: Record) -> str:
    labelled = record.world.get("classes") and record.protocol.get("headline") != "accuracy"
    budget = "paper budget" if record.budget == "paper" else f"{record.budget} budget (reduced)"
    return f"{record.sequence}, {'class-conditional, ' if labelled else ''}{budget}"


def file_names(things: Sequence[tuple[str, str]]) -> list[str]:
    """A plain name for each thing, from its readable text. Namesakes get a hash of their second text too."""
    names = [re.sub(r"[^a-z0-9_]+", "-", text.lower())[:70].strip("-") for text, _ in things]
    uses = Counter(names)
    return [
        name if name and uses[name] == 1 else f"{name}-{digest(thing)}".lstrip("-")
        for name, thing in zip(names, things, strict=True)
    ]


def method_label(record: Record, without: Collection[str] = ()) -> str:
    changed = {
        key.rpartition(".")[2]: value for key, value in overrides(record).items() if "." in key and key not in without
    }
    own = record.own_networks and "own_networks" not in without
    remarks = [assignments(changed), "ceiling" * record.ceiling, "own networks" * own]
    remark = "outside samples" if record.outside else ", ".join(filter(None, remarks))
    return f"{record.method} ({remark})" if remark else record.method
