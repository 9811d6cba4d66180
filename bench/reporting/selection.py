"""The rows and columns that a user asks for, in her order and under her names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bench.errors import BadInput, unknown
from bench.reporting.runs import Entry, Ranking


@dataclass(frozen=True)
class Selection:
    methods: Sequence[str] = ()
    """Each is a method's name, or a row's whole label."""
    names: Mapping[str, str] = field(default_factory=dict)

    def apply(self, rankings: Sequence[Ranking]) -> list[Ranking]:
        """Keeps and renames the rankings' entries, and drops a ranking that has none left."""
        rows = {name for ranking in rankings for entry in ranking.entries for name in _spellings(entry)}
        problems = [unknown("method", name, rows) for name in self.methods if name not in rows]
        if problems := problems + [unknown("name to change", name, rows) for name in self.names if name not in rows]:
            raise BadInput(*problems)
        for ranking in rankings:
            if self.methods:
                asked = (entry for name in self.methods for entry in ranking.entries if name in _spellings(entry))
                ranking.entries = list({id(entry): entry for entry in asked}.values())
            for entry in ranking.entries:
                method = entry.first.method
                remark = entry.label.removeprefix(method)
                entry.label = self.names.get(entry.label, self.names.get(method, method) + remark)
        return [ranking for ranking in rankings if ranking.entries]


def _spellings(entry: Entry) -> tuple[str, str]:
    return entry.first.method, entry.label
