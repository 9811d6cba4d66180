"""Which runs are the same run, and which may be ranked together.

Runs are matched by what their records say, not by their folders' names, and a value at its default says nothing. So
a release that adds a setting still knows the runs that were made without it.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import PurePath
from typing import Any

from pydantic import BaseModel

from bench.records.rates import RATE, own_rate_key, rate_of
from bench.records.record import Record
from bench.spec.settings import TRAINING, VARIANT, HarnessSettings, as_json, tagged
from bench.spec.world import World

_STANDS_IN_FOR = {"images": "training images", "source file": "source code"}
"""Format 1 knows only the coarser fact."""


@cache
def _defaults(model: type[BaseModel]) -> dict[str, Any]:
    return {key: as_json(field.default) for key, field in model.model_fields.items() if not field.is_required()}


def _unusual(values: Mapping[str, Any], model: type[BaseModel]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value != _defaults(model).get(key, ...)}


def digest(facts: object) -> str:
    """1 and 1.0 are one number."""
    plain = json.loads(json.dumps(facts), parse_int=float)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:10]


def training_conditions(record: Record) -> dict[str, Any]:
    """What every method of a ranking was given."""
    world = {key: value for key, value in record.world.items() if key not in ("thresholds", *record.protocol)}
    return {
        **record.model_dump(include={"sequence", "sequence_version", "tasks", "budget"}),
        **_unusual(world | {"pixel_range": list(record.pixel_range)}, World),
        **_unusual(tagged(record.protocol, TRAINING), HarnessSettings),
        "substituted": sorted(record.substituted),
    }


class Identity:
    """All that can change a run's weights, but for its seed."""

    def __init__(self, record: Record) -> None:
        def unplaced(value: Any) -> Any:
            """A declared file counts by its content, wherever it lies."""
            return dict(record.files).get(PurePath(value).name, value) if isinstance(value, str) else value

        variants = _unusual(tagged(record.protocol, VARIANT), HarnessSettings)
        variants.pop("kds_extractor", None)
        own = {key: value for key, value in record.settings.items() if "." in key and key != own_rate_key(record)}
        self.stated = {
            **training_conditions(record),
            **variants,
            RATE: rate_of(record),
            **{key: unplaced(value) for key, value in own.items()},
            "method": record.method,
            "method version": "outside" if record.outside else record.method_version,
            "declared files": [content for _, content in record.files],
            "images for the bounds": record.data if "bound_points" in variants else None,
        }
        known = {
            **{f"{name} threshold": value for name, value in record.world.get("thresholds", {}).items()},
            "kds_extractor": record.kds_features,
            "training images": record.training_data or None,
            "source code": record.code_hash,
        }
        self.configuration = digest([self.stated, known])
        self.implied = {
            **{f"{record.method}.{key}": unplaced(value) for key, value in record.method_settings.items()},
            **{key: value for key, value in known.items() if value is not None},
            "images": record.data,
            "source file": record.method_hash,
        }
        """These count where both records have them."""

    def differences(self, other: "Identity") -> list[str]:
        """Each fact that differs, with its value here and there where that is a plain one."""
        shared = self.implied.keys() & other.implied.keys()
        keys = {key for key in shared if _STANDS_IN_FOR.get(key) not in shared} | {*self.stated, *other.stated}
        mine, theirs = self.implied | self.stated, other.implied | other.stated
        changes = [(key, mine.get(key, "default"), theirs.get(key, "default")) for key in sorted(keys)]
        return [
            key if isinstance(was, dict | list) or key.startswith("source") else f"{key} ({was}, now {now})"
            for key, was, now in changes
            if was != now
        ]


def configurations(records: Iterable[Record]) -> list[list[Record]]:
    """Groups the seeds, and the copies, of each run."""
    alike: dict[str, list[tuple[Identity, dict[int, Record]]]] = {}
    # The records that say most found the groups, and each group keeps the order that it was given.
    for place, record in sorted(enumerate(records), key=lambda pair: not pair[1].training_data):
        identity = Identity(record)
        groups = alike.setdefault(digest(identity.stated), [])
        if (group := next((group for first, group in groups if not first.differences(identity)), None)) is None:
            groups.append((identity, group := {}))
        group[place] = record
    return [[group[place] for place in sorted(group)] for groups in alike.values() for _, group in groups]
