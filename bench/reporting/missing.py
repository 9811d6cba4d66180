"""The runs that a table or a figure still lacks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from bench.records import Record
from bench.reporting.labels import overrides
from bench.reporting.published import Printed
from bench.reporting.runs import group, views


class Target(NamedTuple):
    """What `bench reproduce --run` trains for."""

    seeds: Sequence[int]
    budget: str = "paper"
    stand_ins: Mapping[str, str] = {}
    """Dataset -> a file's name."""

    def lacking(self, records: Iterable[Record], serves: Callable[[Record], bool]) -> tuple[int, ...]:
        """The seeds that have no finished run. One on the real data also serves where a stand-in would."""
        held = {
            record.seed
            for record in records
            if (record.status, record.budget, record.method_hash) == ("done", self.budget, None)
            and record.substituted.items() <= self.stand_ins.items()
            and serves(record)
        }
        return tuple(seed for seed in self.seeds if seed not in held)


class MissingRuns(NamedTuple):
    """One call of `bench.run`."""

    sequence: str
    methods: list[str]
    seeds: list[int]
    settings: dict[str, Any]


def missing(cells: Iterable[Printed], records: Iterable[Record], target: Target) -> list[MissingRuns]:
    """The runs that would fill every cell."""
    runs = group(views(records), lambda record: (record.sequence, record.method))
    wanted = group(cells, lambda cell: (cell.sequence, cell.method))

    def fills(record: Record) -> bool:
        own = wanted[record.sequence, record.method]
        is_standard = not overrides(record) and "eval_samples" not in record.settings
        return is_standard and all(record.final(cell.our_metric, cell.task) is not None for cell in own)

    absent = {pair: seeds for pair in wanted if (seeds := target.lacking(runs.get(pair, []), fills))}
    on_request = {pair for pair in absent if any(cell.metric == "interpolation_mse" for cell in wanted[pair])}
    alike = group(absent, lambda pair: (pair[0], absent[pair], pair in on_request))
    return [
        MissingRuns(
            sequence, [method for _, method in pairs], list(seeds), {"metrics": "interpolation_mse"} if asked else {}
        )
        for (sequence, seeds, asked), pairs in alike.items()
    ]
