"""What the papers claim, held against our runs: the order of methods in each table, and when a model grows.

Unlike a cell, a claim is judged at any budget and on stand-ins. Each set of conditions gets its own verdict.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from bench.evaluation.catalogue import declared
from bench.records import Record
from bench.reporting import seeds
from bench.reporting.formats import Cell, Table
from bench.reporting.labels import brief_heading
from bench.reporting.published import LAYOUTS, Printed, z_scored
from bench.reporting.runs import Entry, Ranking, group

Finding = tuple[bool, str]
"""Whether a run bears a claim out, and what it did."""


class Judgement(NamedTuple):
    source: str
    claim: str
    verdict: str = "not run"
    ours: str = ""
    seeds: int = 0
    ranking: Ranking | None = None
    detail: str = ""


class Choice(NamedTuple):
    """A task gets a new expert, or reuses that of the task `of`."""

    task: str
    of: str = ""

    def __str__(self) -> str:
        return f"reuses the expert of {self.of} for {self.task}" if self.of else f"adds an expert for {self.task}"

    def check(self, record: Record) -> Finding | None:
        plans = {record.tasks[each.task - 1]: each.plan for each in reversed(record.decisions) if not each.step}
        if self.task not in plans:
            return None
        plan = plans[self.task]
        if plan["action"] == "expand":
            return not self.of, "expands"
        owners = [task for task in dict.fromkeys(record.tasks) if plans[task]["expert"] == plan["expert"]]
        return self.of in owners, f"reuses that of {owners[0]}"


class Size(NamedTuple):
    """How many experts, or basic and specific nodes, there are in the end."""

    grown: int
    specific: int | None = None

    def _counts(self) -> str:
        if self.specific is None:
            return f"{self.grown} expert{'s' * (self.grown != 1)}"
        return f"{self.grown} basic, {self.specific} specific"

    def __str__(self) -> str:
        return f"ends with {self._counts()}"

    def check(self, record: Record) -> Finding | None:
        if not (actions := [decision.plan.get("action") for decision in record.decisions]):
            return None
        specific = None if self.specific is None else actions.count("specific")
        ours = Size(actions.count("expand") + actions.count("basic"), specific)
        return ours == self, ours._counts()


class Growth(NamedTuple):
    source: str
    sequences: str
    methods: str
    """Both are names, separated by spaces."""
    claim: Choice | Size


# The paper names no sequence for its Fig. 4, and these all start with the four tasks that it describes.
_MSFI = "msfir msficom msfi"
_BINARY_DEGM = "degm degm-elbo degm-iwelbo-5 degm-iwelbo-50"
GROWTH = [
    Growth("D-TS 6.1", _MSFI, "d-ts-kfd", Choice("svhn")),
    Growth("D-TS 6.1", _MSFI, "d-ts-kfd", Choice("fashion")),
    Growth("D-TS 6.1", _MSFI, "d-ts-kfd", Choice("ifashion", of="fashion")),
    Growth("D-TS 6.3", "cccssm", "d-ts-kfd", Choice("cacd", of="celeba")),
    Growth("D-TS 6.3", "cccssm", "d-ts-kfd", Choice("cifar10")),
    Growth("D-TS 6.3", "cccssm", "d-ts-kfd", Choice("imagenet", of="cifar10")),
    Growth("D-TS 6.3", "cccssm", "d-ts-kfd", Size(4)),
    Growth("D-TS 6.3", "cccssm", "d-ts-nll", Size(3)),
    Growth("D-TS 6.6", "cccssm", "d-ts-kfd-fast", Size(4)),
    Growth("D-TS 6.6", "ccco", "d-ts-kfd", Choice("cacd", of="celeba")),
    Growth("D-TS 6.6", "ccco", "d-ts-kfd", Size(3)),
    *(Growth("DEGM supplement", sequence, _BINARY_DEGM, Size(4, 1)) for sequence in ("s-m", "s-f", "cofmi")),
    Growth("DEGM supplement", "msfirc", "degm", Size(3, 3)),
]


def _as_published(ranking: Ranking) -> dict[str, Entry]:
    """Of each built-in method with its own settings unchanged, the newest version, and then the most seeds."""
    plain = [
        entry
        for entry in ranking.entries
        if entry.done and not (entry.first.method_hash or entry.first.outside)
        if not any("." in key or key == "order" for key in entry.first.settings)
    ]
    return {entry.first.method: entry for entry in sorted(plain, key=lambda e: (e.first.method_version, len(e.done)))}


def growth_claims(ranked: Sequence[Ranking]) -> Iterator[Judgement]:
    for source, sequences, methods, claim in GROWTH:
        subject = methods.split()[0] + f" on {sequences}" * (" " not in sequences)
        blank = Judgement(source, f"{subject} {claim}")
        found = []
        for ranking in (ranking for ranking in ranked if ranking.first.sequence in sequences.split()):
            for entry in (entry for name, entry in _as_published(ranking).items() if name in methods.split()):
                if findings := [finding for record in entry.done if (finding := claim.check(record))]:
                    held = sum(holds for holds, _ in findings)
                    verdict = "agrees" if held == len(findings) else "differs"
                    outcomes = group(findings, lambda finding: finding[1])
                    ours = "; ".join(text + f" ({len(same)})" * (len(outcomes) > 1) for text, same in outcomes.items())
                    ours = f"{entry.first.method}: {ours}" if " " in methods else ours
                    found.append(Judgement(source, blank.claim, verdict, ours, len(findings), ranking))
        yield from found or [blank]


def order_claims(cells: Sequence[Printed], ranked: Sequence[Ranking]) -> Iterator[Judgement]:
    overall = [cell for cell in cells if cell.task in ("mean", "all") and cell.metric != "student_parameters"]
    for (table, sequence, metric), row in group(overall, lambda c: (c.table, c.sequence, c.our_metric)).items():
        blank = Judgement(LAYOUTS[table].title, f"the order by {metric} on {sequence}")
        attempts = (_order(blank, row, ranking) for ranking in ranked if ranking.first.sequence == sequence)
        yield from [attempt for attempt in attempts if attempt] or [blank]


def _order(blank: Judgement, row: list[Printed], ranking: Ranking) -> Judgement | None:
    """Over every pair of methods that have both run, and that the paper does not print as equal."""
    metric, entries = row[0].our_metric, _as_published(ranking)
    sign = declared(metric).direction or -1
    merit = {cell.method: sign * float(cell.value) for cell in row if cell.method in entries}
    by_measure = [
        {name: entries[name].scores[measure] for name in merit if measure in entries[name].scores}
        for measure in ranking.overall(metric)
    ]
    ours = max(by_measure, key=len, default={})
    printed = sorted(ours, key=lambda name: -merit[name])
    if not (pairs := [(a, b) for a, b in combinations(printed, 2) if merit[a] > merit[b]]):
        return None
    kept = sum(sign * (seeds.mean(ours[a]) - seeds.mean(ours[b])) > 0 for a, b in pairs)
    tests = [seeds.differ(ours[a], ours[b]) for a, b in pairs]
    order = sorted(ours, key=lambda name: -sign * seeds.mean(ours[name]))
    sentences = [
        f"Best first, in print: {', '.join(printed)}. Here: {', '.join(order)}.",
        "With one seed, or none in common, the order may be chance." * (None in tests),
        f"A paired t-test over seeds cannot separate {tests.count(False)} of the pairs." * (False in tests),
        "The printed means appear to include z-scored CIFAR-10." * z_scored(row[0]),
    ]
    return blank._replace(
        verdict="agrees" if kept == len(pairs) else "differs",
        ours=f"{kept} of {len(pairs)} pairs as printed; {len(ours)} of {len(row)} methods",
        seeds=min(map(len, ours.values())),
        ranking=ranking,
        detail=" ".join(filter(None, sentences)),
    )


def claims_table(judgements: Sequence[Judgement], in_full: bool = False) -> Table:
    """`in_full` also lists the claims that no run bears on."""
    judged = [each for each in judgements if each.ranking]
    rows, details, data = [], list[str](), []
    for each in judgements if in_full else judged:
        details += [f"[{len(details) + 1}] {each.detail}"] if each.detail else []
        ours = each.ours + f" [{len(details)}]" * bool(each.detail)
        conditions = brief_heading(each.ranking.first) if each.ranking else ""
        rows.append([*map(Cell, (each.source, each.claim, each.verdict, ours, conditions, str(each.seeds or "")))])
        data.append(each._asdict() | {"ranking": each.ranking.title if each.ranking else ""})
    agreeing = sum(each.verdict == "agrees" for each in judged)
    notes = [
        f"{agreeing} agree and {len(judged) - agreeing} differ; {len(judgements) - len(judged)} claims have no run. "
        "A verdict holds for the runs that it names: one at a reduced budget or on substituted data neither confirms "
        "nor refutes the paper."
    ]
    if any(each.seeds == 1 for each in judged):
        notes[0] += " A verdict from one seed may be chance."
    header = ["source", "claim", "verdict", "ours", "judged on", "seeds"]
    return Table("The papers' claims", header, rows, notes + details, data, label_columns=2, text_columns=5)


def all_claims(cells: Sequence[Printed], ranked: Sequence[Ranking]) -> list[Judgement]:
    return [*order_claims(cells, ranked), *growth_claims(ranked)]
