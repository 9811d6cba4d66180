"""What a reader must know of a table of scores."""

from collections.abc import Iterable, Sequence

from bench.evaluation.catalogue import declared
from bench.reporting import seeds
from bench.reporting.columns import Column
from bench.reporting.measures import Measure
from bench.reporting.runs import Entry, RealImages, group, unequal_times

UNVERIFIED = "†"


def unverified(entry: Entry) -> str:
    """Why its likelihood cannot be vouched for. Empty where it can."""
    return next((record.unverified for record in entry.records if record.unverified), "")


def is_unverified(entry: Entry, score: Measure) -> bool:
    return declared(score.fall_in or score.metric).scorer == "likelihood" and bool(unverified(entry))


def common_seeds(rows: Sequence[Entry]) -> int:
    """The number of seeds, if every row has as many and all are finished. Else 0."""
    counts = {len(runs) for row in rows if not isinstance(row, RealImages) for runs in (row.done, row.records)}
    return counts.pop() if len(counts) == 1 else 0


def lead_note(best: Entry, second: Entry, column: Column, gaps: seeds.BySeed) -> str:
    """`gaps` holds the lead on each seed that both have."""
    ours, theirs, spec = best.scores[column.score], second.scores[column.score], column.spec
    gap, where = abs(seeds.mean(ours) - seeds.mean(theirs)), "" if column.stem == "mean" else f" in {column.name}"
    if not gap:
        return f"{best.label} and {second.label} are level{where}."
    lead = f"{best.label} leads {second.label}{where} by {gap:{spec}}"
    if (half := seeds.half_interval(gaps)) is None:
        shared = "only one seed" if gaps else "no seed"
        return f"{lead}. That cannot be tested: they share {shared}, and a paired test needs two."
    paired = seeds.mean(gaps)
    interval = f"95% interval {paired - half:{spec}} to {paired + half:{spec}}"
    chance = "" if paired > half else ", which may be chance"
    if len(gaps) == len(ours) == len(theirs):
        return f"{lead} ({interval}, paired over {len(gaps)} seeds){chance}."
    return f"{lead}. On the {len(gaps)} seeds that they share, the lead is {paired:{spec}} ({interval}){chance}."


def table_notes(rows: Sequence[Entry], columns: Sequence[Column]) -> list[str]:
    entries, notes = [row for row in rows if not isinstance(row, RealImages)], []
    scores, has_costs = [column.score for column in columns], any(not column.spread for column in columns)
    if any(len(entry.done) > 1 for entry in entries):
        count = f"{common_seeds(entries)} " if common_seeds(entries) else ""
        notes.append(f"Mean ± half of the 95% t-interval over {count}seeds.{' Costs are means.' * has_costs}")
    elif scores:
        notes.append("One seed a row: no interval and no test, so the order may be chance.")
    notes += _bases(scores)
    if unsaid := dict.fromkeys(e.name for e in entries if e.first.own_networks and "own networks" not in e.label):
        notes.append(f"With their own networks or schedule in place of the sequence's: {', '.join(unsaid)}.")
    if any(entry.first.ceiling for entry in entries):
        notes.append("A ceiling trains on all tasks at once, and is not ranked.")
    if real := [row.label for row in rows if isinstance(row, RealImages)]:
        notes.append(
            f"The row '{real[0]}' scores training images in the samples' place, and is not ranked: it shows what a "
            "perfect model would get from this many images"
            + (", but for copies, since these are copies." if any(s.metric == "copies" for s in scores) else ".")
        )
    if any(score.metric.endswith("_seconds") for score in scores) and (reason := unequal_times(entries)):
        notes.append(f"These runs {reason}, so their times do not compare.")
    notes += [
        f"{UNVERIFIED} The likelihood of {entry.label} is not verified: {unverified(entry).rstrip('.')}."
        for entry in entries
        if any(score in entry.scores and is_unverified(entry, score) for score in scores)
    ]
    return notes + _outside(entries) + _withheld(entries) + [gap for entry in entries for gap in entry.gaps()]


def _bases(scores: Sequence[Measure]) -> list[str]:
    notes = []
    if counts := dict.fromkeys(f"{s.metric} {s.basis}" for s in scores if s.basis and not s.extractor):
        notes.append(f"Samples behind each estimate: {'; '.join(counts)}.")
    of_samples = [score for score in scores if score.extractor]
    if len({score[2:5] for score in of_samples}) > 1:
        notes.append("In brackets: the images a side, and the extractor of their features.")
    elif of_samples:
        count = f"{of_samples[0].eval_samples:,} samples with as many" if of_samples[0].eval_samples else "samples with"
        notes.append(f"Sample scores compare {count} test images, in {of_samples[0].extractor} features.")
    if units := dict.fromkeys(score.fall_in for score in of_samples if score.fall_in):
        notes.append(f"sample_forgetting is in units of {' or '.join(units)}.")
    return notes


def _outside(entries: Sequence[Entry]) -> list[str]:
    outside = [entry for entry in entries if entry.first.outside]
    notes = ["Outside samples were made elsewhere: their training, its budget and its costs are unknown."] * bool(
        outside
    )
    for entry in outside:
        stages = sorted({scoring.after_task for record in entry.done for scoring in record.scorings})
        if stages and stages[-1] < len(entry.first.tasks):
            notes.append(f"{entry.label} has no final scores: its last samples are from after task {stages[-1]}.")
    return notes


def _withheld(entries: Sequence[Entry]) -> list[str]:
    counts = {task: count for entry in entries for task, count in entry.first.withheld.items() if count}
    listed = ", ".join(f"{count:,} of {task}" for task, count in counts.items())
    return [f"Training images left out because they are also test images: {listed}."] if counts else []


def departure_notes(entries: Iterable[Entry]) -> list[str]:
    """Each departure from a method's source once, with the methods that share it."""
    pairs = dict.fromkeys((text, entry.name) for entry in entries for text in entry.first.departures)
    owners = {text: ", ".join(method for _, method in same) for text, same in group(pairs, lambda p: p[0]).items()}
    return [
        f"Departures of {methods}: {' '.join(text.rstrip('.') + '.' for text in texts)}"
        for methods, texts in group(owners, owners.__getitem__).items()
    ]
