"""The rows and columns that a user asks for, in her order, under her names and with her digits."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from bench.errors import BadInput, unknown
from bench.evaluation.catalogue import COSTS, SCORES
from bench.reporting.columns import Column, columns_of
from bench.reporting.runs import REAL, Entry, Ranking

Item = TypeVar("Item")
AnyRanking = TypeVar("AnyRanking", bound=Ranking)
MOST_DIGITS = 12


@dataclass
class Selection:
    methods: Sequence[str] = ()
    """Each is a method's name, or a row's whole label."""
    columns: Sequence[str] = ()
    renames: Sequence[str] = ()
    """Each is `OLD=NEW`."""
    digits: Sequence[str] = ()
    """Each is `COLUMN=N`, or `N` for every score."""
    _names: dict[str, str] = field(default_factory=dict, init=False)
    _places: dict[str, int] = field(default_factory=dict, init=False)

    def apply(self, rankings: Sequence[AnyRanking], metric: str | None = None) -> list[AnyRanking]:
        """Checks every name, then keeps and renames the rankings' entries. A ranking with none left is dropped."""
        if not (self.methods or self.columns or self.renames or self.digits):
            return list(rankings)
        rows = {name for ranking in rankings for entry in ranking.entries for name in _row_names(entry)}
        columns = {name for ranking in rankings for column in _every_column(ranking, metric) for name in column.names}
        self._read(rows, columns, {task.lower() for ranking in rankings for task in ranking.first.tasks})
        for ranking in rankings:
            ranking.names = self._names
            ranking.keep(_picked(ranking.entries, self.methods, _row_names) if self.methods else ranking.entries)
            for entry in [*ranking.entries, *ranking.real]:
                remark, entry.name = entry.label.removeprefix(entry.name), ranking.name(entry.name)
                entry.label = self._names.get(entry.label.lower(), entry.name + remark)
        return [ranking for ranking in rankings if ranking.entries]

    def choose(self, ranking: Ranking, metric: str | None, usual: Sequence[Column]) -> list[Column]:
        chosen = _picked(_every_column(ranking, metric), self.columns, lambda c: c.names) if self.columns else usual
        return [self._styled(column, ranking) for column in chosen]

    def _styled(self, column: Column, ranking: Ranking) -> Column:
        name = self._names.get(column.name.lower(), ranking.name(column.stem) + column.name.removeprefix(column.stem))
        name = self._names.get(column.score.metric, name) if not column.spread else name
        places = [self._places[key] for key in [*column.names, *[""] * column.spread] if key in self._places]
        return column._replace(name=name, digits=places[0] if places else None)

    def _read(self, rows: Collection[str], columns: Collection[str], tasks: Collection[str]) -> None:
        problems = [unknown("method", name, rows) for name in self.methods if name.lower() not in rows]
        problems += [unknown("column", n, columns) for n in self.columns if n.lower() not in {*columns, "seeds"}]
        known = {*rows, *columns, *tasks, REAL, "method", "seeds"}
        for text in self.renames:
            # Either side may hold an equals sign, as in `degm (threshold=5)=DEGM`.
            cuts = [
                (text[: sign.start()].strip().lower(), text[sign.end() :].strip()) for sign in re.finditer("=", text)
            ]
            if found := [(old, new) for old, new in cuts if old in known]:
                self._names.update(found[-1:])
            else:
                problems.append(
                    unknown("name to change", cuts[0][0], known) if cuts else f"Write OLD=NEW, not {text!r}."
                )
        for text in self.digits:
            name, _, count = (part.strip() for part in text.lower().rpartition("="))
            if count not in map(str, range(MOST_DIGITS + 1)):
                problems.append(f"--digits takes N or COLUMN=N, with N from 0 to {MOST_DIGITS}, not {text!r}.")
            elif name and name not in columns:
                problems.append(unknown("column", name, columns))
            else:
                self._places[name] = int(count)
        if problems:
            raise BadInput(*problems)


def split_names(text: str | None) -> list[str]:
    """At commas, but for those inside the brackets of a label."""
    return [name.strip() for name in re.split(r",(?![^(\[]*[)\]])", text or "") if name.strip()]


def _every_column(ranking: Ranking, metric: str | None) -> list[Column]:
    return columns_of(ranking, metric, [score.name for score in SCORES], [cost.name for cost in COSTS])


def _row_names(entry: Entry) -> tuple[str, str]:
    return entry.first.method.lower(), entry.label.lower()


def _picked(items: Sequence[Item], asked: Iterable[str], names_of: Callable[[Item], Collection[str]]) -> list[Item]:
    return list(dict.fromkeys(item for name in asked for item in items if name.lower() in names_of(item)))
