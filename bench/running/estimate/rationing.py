"""Which runs give the most for a limited time."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import inf
from typing import NamedTuple

from bench.errors import Problems
from bench.precision import find_device
from bench.running.estimate import needs_of_runs
from bench.running.estimate.speeds import H100, this_processor
from bench.running.planning import Planner
from bench.running.run import Run
from bench.spec.request import Request


class Offer(NamedTuple):
    request: int
    method: str
    seed: int
    cells: int
    seconds: float


def rationed(
    requests: Sequence[Request], cells: Mapping[tuple[str, str], int], seconds: float, problems: Problems
) -> list[Request]:
    """The same runs, in the order to train them. `cells` is what a run of a sequence and a method fills."""
    runs: list[tuple[int, Run]] = []
    for place, request in enumerate(requests):
        with problems.gather():
            planned = Planner(request, own := Problems()).runs()
            own.report()
            runs += [(place, run) for run in planned]
    if not runs:
        return []
    speed = this_processor() if find_device(requests[0].device).type == "cpu" else H100
    offers = [
        Offer(place, name, run.seed, cells[run.setup.sequence.name, name], needs.seconds(speed) if needs else inf)
        for (place, run), needs in zip(runs, needs_of_runs([run for _, run in runs]), strict=True)
        for name in [run.setup.method.name]
    ]
    return [
        replace(requests[batch[0].request], methods=[offer.method for offer in batch], seeds=batch[0].seed)
        for batch in batches(offers, seconds)
    ]


def batches(offers: Sequence[Offer], seconds: float) -> Iterator[list[Offer]]:
    """First those that fit in the time, together where they can share a command, and then the others one by one.

    A second seed fills no new cell, so it comes after every first one.
    """
    fitting: dict[tuple[int, int], list[Offer]] = defaultdict(list)
    others: list[Offer] = []
    for offer in sorted(offers, key=lambda offer: (offer.seed, offer.seconds / offer.cells)):
        if offer.seconds <= seconds and not (others and others[0].seed < offer.seed):
            seconds -= offer.seconds
            fitting[offer.request, offer.seed].append(offer)
        else:
            others.append(offer)
    yield from fitting.values()
    yield from ([offer] for offer in others)
