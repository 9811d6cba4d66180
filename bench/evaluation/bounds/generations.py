"""Which distribution each task has come down to, with a sample and a best model of every generation."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel
from torch import nn

from bench.data import TaskData
from bench.evaluation.bounds.fitting import fit
from bench.evaluation.bounds.losses import Loss, ZeroOne
from bench.evaluation.bounds.samples import Sample, block_rows, mix, take
from bench.training import checkpoint
from bench.training.seeds import derive, reseed
from bench.training.sharing import Work
from bench.training.stepper import Engine

STATE_FILE = "bounds.safetensors"
SOURCE, TARGET, SORTER = "source", "target", "sorter"
FEWEST_ROWS = 8
SMALLEST_SHARE = 0.02
"""With less of the source than this, a task counts as absent from it."""


@dataclass(frozen=True)
class Effort:
    points: int
    images: int
    steps: int
    samples: int


class Group(BaseModel):
    """Tasks that share a source, because the same components learned them."""

    key: str
    tasks: list[int]
    components: set[int]


class Ledger(BaseModel):
    stage: int = 0
    """The task in training, from 1."""
    digest: int = -1
    """Of the source to which the models were last fitted."""
    groups: list[Group] = []
    """The last is in training."""
    chains: dict[int, list[str]] = {}
    """Task -> its generations, from the training set on."""
    experts: dict[int, Any] = {}
    """Task -> the `expert` of its plan, if that names one."""


class Generations:
    """Tasks are places in `tasks`, which holds each test set once. `samples` and `models` share their keys."""

    def __init__(self, tasks: Sequence[TaskData], loss: Loss, effort: Effort, seed: int, engine: Engine) -> None:
        self.tasks, self.loss, self.effort, self.seed, self.engine = tasks, loss, effort, seed, engine
        self.device = engine.device
        self.ledger = Ledger()
        self.samples: dict[str, Sample] = {}
        self.models: dict[str, nn.Module] = {}
        self._tests: dict[int, Sample] = {}

    def sides(self) -> dict[str, Sample]:
        """Every sample that is scored. A task's test set has the key `test:` and its place."""
        seen, ledger = sorted(self.ledger.chains), self.ledger
        for task in set(seen) - self._tests.keys():
            self._tests[task] = self._settled(self._take(task, "test"))
        return {
            SOURCE: self._all_groups(""),
            TARGET: mix([self._tests[task] for task in seen], [1] * len(seen), self.effort.images),
            **{f"test:{task}": self._tests[task] for task in seen},
            **{key: self.samples[key] for chain in ledger.chains.values() for key in chain},
        }

    def open_stage(self, stage: int, fresh: Sequence[int], components: set[int], expert: Any) -> None:
        """The components that learn now take their earlier tasks along into the new source."""
        ledger = self.ledger
        merged = Group(key=f"group:{stage}", tasks=[], components=components)
        kept = []
        for group in ledger.groups:
            group.tasks = [task for task in group.tasks if task not in fresh]
            if group.components & components:
                merged.tasks += group.tasks
                merged.components = merged.components | group.components
            elif group.tasks:
                kept.append(group)
        for task in merged.tasks:
            # D-TS Eq. 34: an expert that is not retrained gives the same generation again.
            chain = ledger.chains[task]
            if len(chain) == 1 or expert is None or ledger.experts[task] == expert:
                chain.append(f"generation:{task}:{len(chain)}")
        for task in fresh:
            ledger.chains[task], ledger.experts[task] = [f"generation:{task}:0"], expert
            self.samples[ledger.chains[task][0]] = self._settled(self._take(task, "train"))
        merged.tasks += fresh
        ledger.stage, ledger.digest, ledger.groups = stage, -1, [*kept, merged]
        used = {SOURCE, TARGET, *(key for chain in ledger.chains.values() for key in chain)}
        used |= {group.key + suffix for group in ledger.groups for suffix in ("", ":fit")}
        self.samples = {key: sample for key, sample in self.samples.items() if key in used}
        self.models = {key: model for key, model in self.models.items() if key in used}

    def follow(self, scored: Sample, draw_more: Callable[[], Sample], step: int) -> Work[bool]:
        """Fits the models to the current source, unless it is the one that they know. Says whether it did."""
        ledger, live = self.ledger, self.ledger.groups[-1]
        opening, digest = ledger.digest < 0, int(scored.stored.sum())
        if digest == ledger.digest:
            return False
        to_fit = draw_more()
        self.samples |= {live.key: scored, f"{live.key}:fit": to_fit}
        replayed = [task for task in live.tasks if len(ledger.chains[task]) > 1]
        pools = {SOURCE: self._all_groups(":fit")}
        if opening:
            real = {task: self._take(task, "train", for_fitting=True) for task in sorted(ledger.chains)}
            pools[TARGET] = mix(list(real.values()), [1] * len(real), self.effort.images)
            pools |= {ledger.chains[task][0]: real[task] for task in live.tasks if task not in replayed}
            if replayed:
                yield from self._fit_sorter(real)
        if replayed:
            for task, rows, pool in zip(replayed, *(self._sort(s, replayed) for s in (scored, to_fit)), strict=True):
                *_, parent, key = ledger.chains[task]
                self.samples[key], pools[key] = rows, pool
                if key not in self.models:
                    self.models[key] = copy.deepcopy(self.models[parent])
        for key in pools.keys() - self.models.keys():
            self.models[key] = self._fresh(key, pools[key])
        steps = self.effort.steps if opening else math.ceil(self.effort.steps / self.effort.points)
        jobs = [(self.models[key], pool) for key, pool in pools.items()]
        yield from fit(self.loss, jobs, steps, derive(self.seed, "fit", ledger.stage, step), self.engine)
        ledger.digest = digest
        return True

    def save(self, folder: Path) -> None:
        tensors = {f"sample/{key}/stored": sample.stored for key, sample in self.samples.items()}
        tensors |= {f"sample/{key}/labels": s.labels for key, s in self.samples.items() if s.labels is not None}
        for key, model in self.models.items():
            tensors |= {f"model/{key}/{name}": value for name, value in model.state_dict().items()}
        checkpoint.save_tensors(folder / STATE_FILE, tensors, {"ledger": self.ledger.model_dump_json()})

    def load(self, folder: Path) -> None:
        tensors, header = checkpoint.load_tensors(folder / STATE_FILE)
        self.ledger = Ledger.model_validate_json(header["ledger"])
        parts: dict[str, dict[str, dict[str, torch.Tensor]]] = {"sample": {}, "model": {}}
        for path, value in tensors.items():
            kind, key, name = path.split("/")
            parts[kind].setdefault(key, {})[name] = value.to(self.device)
        self.samples = {key: Sample(**fields) for key, fields in parts["sample"].items()}
        for key, weights in parts["model"].items():
            self.models[key] = self._fresh(key, self.samples[self.ledger.groups[-1].key]).eval()
            self.models[key].load_state_dict(weights)

    def _fresh(self, key: str, sample: Sample) -> nn.Module:
        reseed(derive(self.seed, "start"), self.device)
        if key == SORTER:
            return self.loss.networks.critic(len(self.tasks)).to(self.device)
        return self.loss.network(sample)

    def _fit_sorter(self, real: dict[int, Sample]) -> Work[None]:
        """The papers' task-labelling function."""
        named = [Sample(s.stored, torch.full((s.size,), task, device=self.device)) for task, s in real.items()]
        pool = mix(named, [1] * len(named), self.effort.images)
        self.models[SORTER] = self._fresh(SORTER, pool)
        steps, seed = math.ceil(self.effort.steps / 3), derive(self.seed, "sorter", self.ledger.stage)
        yield from fit(ZeroOne(self.loss.world), [(self.models[SORTER], pool)], steps, seed, self.engine)

    @torch.no_grad()
    def _sort(self, sample: Sample, tasks: Sequence[int]) -> list[Sample]:
        """Each task's part of a source. The whole stands in for a task that it lacks: Eq. 5 holds for any source."""
        blocks = sample.blocks(block_rows(self.loss.world, self.device))
        guesses = torch.cat([self.models[SORTER](self.loss.pixels.from_bytes(b.stored)).argmax(1) for b in blocks])
        parts = [sample.rows(guesses == task) for task in tasks]
        return [part if part.size >= max(FEWEST_ROWS, SMALLEST_SHARE * sample.size) else sample for part in parts]

    def _all_groups(self, suffix: str) -> Sample:
        groups = self.ledger.groups
        parts = [self.samples[group.key + suffix] for group in groups]
        return mix(parts, [len(group.tasks) for group in groups], self.effort.images)

    def _take(self, task: int, split: str, for_fitting: bool = False) -> Sample:
        images = getattr(self.tasks[task], split)
        return take(images, self.effort.images, derive(self.seed, split, task), self.device, for_fitting)

    def _settled(self, sample: Sample) -> Sample:
        """With binary pixels drawn once and for all."""
        reseed(derive(self.seed, "pixels"), self.device)
        pixels = self.loss.pixels
        return Sample(pixels.to_bytes(pixels.from_bytes(sample.stored)), sample.labels)
