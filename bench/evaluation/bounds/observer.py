"""Measures the bounds at points inside each task, and writes them into the run's record."""

import math
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import torch

from bench.data import TaskData
from bench.errors import BadInput
from bench.evaluation.bounds import needs, samples, terms
from bench.evaluation.bounds.generations import SOURCE, STATE_FILE, TARGET, Effort, Generations
from bench.evaluation.bounds.losses import loss_of
from bench.method import Method
from bench.records import Measurement, Record, write_record
from bench.training.feed import Feed, TaskImages
from bench.training.losses import Diverged
from bench.training.seeds import derive, reseed
from bench.training.sharing import Work
from bench.training.trainer import Observer, Trainer

SAMPLED = ("target_nelbo", "source_nelbo", "lelbo", "lelbo_tasks")
"""Terms that depend on the number of importance samples."""


class Bounds(Observer):
    """The models are saved before the point that they serve, and a point that the record holds is not measured again.

    So both are at least as far along as any checkpoint, and a resumed run finds the same numbers.
    """

    def __init__(
        self, trainer: Trainer, tasks: Sequence[TaskData], effort: Effort, record: Record, folder: Path
    ) -> None:
        self.trainer, self.effort, self.record, self.folder = trainer, effort, record, folder
        self.seed, self.device = derive(record.seed, "bounds"), trainer.engine.device
        distinct = {task.name: task for task in tasks}
        self.names = list(distinct)
        self.loss = loss_of(trainer.method.world)
        self.generations = Generations(list(distinct.values()), self.loss, effort, self.seed, trainer.engine)
        self._distances: dict[tuple[str, str], terms.Distance] = {}
        if (folder / STATE_FILE).exists():
            self.generations.load(folder)

    def stops(self, steps: int) -> Sequence[int]:
        return sorted({math.ceil(steps * point / self.effort.points) for point in range(1, self.effort.points + 1)})

    def stopped(self, method: Method, task: TaskImages, feed: Feed, step: int) -> Work[None]:
        learned = (len(self.record.tasks) if self.record.ceiling else 1) * (method.tasks_done + step / feed.steps)
        point = round(learned) if step == feed.steps else round(learned, 6)
        measured = {row.after_task for row in self.record.measurements if row.metric == "bound"}
        if point in measured or not needs.can_answer(method):
            return
        if measured and not self.generations.ledger.stage:
            raise BadInput(
                f"Its {STATE_FILE} is gone, and the bounds cannot go on. Delete {self.folder} and run again."
            )
        yield from self._follow(method, task, feed, step)
        rows = [
            Measurement(point, name, metric, value, self.effort.samples if metric in SAMPLED else None)
            for name, values in (yield from self._measure(method)).items()
            for metric, value in values.items()
        ]
        if fault := next((row for row in rows if not math.isfinite(row.value)), None):
            raise Diverged(f"{fault.metric} on {fault.task} is {fault.value} at step {step}")
        self.record.measure(rows)
        write_record(self.folder, self.record)

    def _follow(self, method: Method, task: TaskImages, feed: Feed, step: int) -> Work[None]:
        generations, stage = self.generations, method.tasks_done + 1
        if generations.ledger.stage < stage:
            # Tasks that passed without a point, for want of a component or of steps, come in now.
            names = self.record.tasks[generations.ledger.stage : None if self.record.ceiling else stage]
            plan = next(decision.plan for decision in self.trainer.position.decisions if decision.task == stage)
            fresh = sorted({self.names.index(name) for name in names})
            generations.open_stage(stage, fresh, needs.learning_components(method), plan.get("expert"))
        if samples.source_is_assumed(method):
            self.record.execution["bound_source"] = "assumed"
        # One seed for the whole task: a source that has not changed then gives the same sample, and needs no new fit.
        reseed(derive(self.seed, "source", stage), self.device)
        order = torch.randperm(len(feed.stored), device=self.device)

        def draw(rows: torch.Tensor) -> samples.Sample:
            return samples.source(method, task, feed, step, self.effort.images, rows)

        if (yield from generations.follow(draw(order), lambda: draw(order.flip(0)), step)):
            self._distances = {}
            generations.save(self.folder)

    def _measure(self, method: Method) -> Work[dict[str, dict[str, float]]]:
        generations = self.generations
        sides = generations.sides()
        chains = {task: [f"test:{task}", *chain] for task, chain in sorted(generations.ledger.chains.items())}
        best = generations.models | {chain[0]: generations.models[chain[1]] for chain in chains.values()}
        ends = [(TARGET, SOURCE), *((chain[0], chain[-1]) for chain in chains.values())]
        pairs = dict.fromkeys([*ends, *(link for chain in chains.values() for link in pairwise(chain))])
        for pair in pairs:
            if pair not in self._distances:
                reseed(derive(self.seed, "distance"), self.device)
                self._distances[pair] = terms.distance(self.loss, *(terms.Side(sides[key], best[key]) for key in pair))
                yield None
        scored = {}
        for key, sample in sides.items():
            rivals = {source: best[source] for target, source in pairs if key in (target, source)}
            importance_samples = self.effort.samples if any(key in pair for pair in ends) else None
            reseed(derive(self.seed, "scores", key), self.device)
            scored[key] = terms.scores(self.loss, method, sample, rivals, importance_samples)
            yield None
        compared = terms.Comparisons(self.loss, scored, self._distances)
        of_tasks = {self.names[task]: compared.of_task(chain) for task, chain in chains.items()}
        return of_tasks | {"all": compared.of_all(TARGET, SOURCE, of_tasks.values())}
