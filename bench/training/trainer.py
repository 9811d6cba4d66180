"""Takes a method through one task after another, and back to where it stopped."""

import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from bench.data import Images
from bench.files import write_text
from bench.method import Lesson, Method, Plan
from bench.records import Decision
from bench.records.curves import CURVES_FILE
from bench.training import checkpoint
from bench.training.checkpoint import MODEL_FILE, PROGRESS_FILE, Position
from bench.training.feed import Feed, TaskImages
from bench.training.losses import Diverged, means
from bench.training.modes import Modes
from bench.training.seeds import derive, reseed
from bench.training.sharing import Work, queued
from bench.training.stepper import Engine, Stepper

T = TypeVar("T")

GPU_CHUNK = 32
LOOK_EVERY_SECONDS = 1.0


class Observer:
    """Is told how training goes. Nothing that it does may change the model."""

    def progressed(self, task: int, step: int, steps: int, losses: dict[str, float]) -> None:
        """`task` counts from 1. `losses` are means since the last call, by `phase` and by `phase/term`."""

    def stops(self, steps: int) -> Sequence[int]:
        """The steps of a task after which to call `stopped`."""
        return ()

    def stopped(self, method: Method, task: TaskImages, feed: Feed, step: int) -> Work[None]:
        """After a restart it may be called again for the same step."""
        yield from ()


class Trainer:
    def __init__(
        self,
        build: Callable[[], Method],
        seed: int,
        engine: Engine,
        folder: Path | None = None,
        observers: Sequence[Observer] = (),
        extractor: Callable[[Tensor], Tensor] | None = None,
        model_file: str = MODEL_FILE,
    ) -> None:
        """Starts after the last finished task in `folder`. With no folder, nothing is saved."""
        self.seed, self.engine, self.folder = seed, engine, folder
        self.observers, self.extractor = observers, extractor
        self.position = Position()
        reseed(derive(seed, "build"), engine.device)
        self.method = build()
        self.modes = Modes(self.method)
        self._place()
        if folder and (folder / model_file).exists():
            self.position, tensors = checkpoint.load(folder / model_file)
            for index, decision in enumerate(self.position.decisions):
                self.method.tasks_done = decision.task - 1
                self._grow(decision.plan, index)
            checkpoint.restore(self.method, tensors)
            self._restore_switches()
            self.method.tasks_done = self.position.tasks_done

    def open_task(self, task: TaskImages, plan: Plan | None = None) -> tuple[Lesson, Feed]:
        """`plan`, `grow` and `begin_task`. A given plan is one that an interrupted run had already made."""
        self._decide(self._call("plan", lambda: self.method.plan(task)) if plan is None else plan)
        lesson = self._call("begin", lambda: self.method.begin_task(task)) or Lesson()
        return lesson, self._call("replay", lambda: Feed(task, lesson, self.folder))

    def learn(self, images: Images | Sequence[Images]) -> Work[None]:
        """Trains on the next task. Afterwards the model is in eval mode, and saved."""
        self._clock = time.monotonic()
        first = len(self.position.decisions)
        resumed, tensors = self._saved_progress()
        task = TaskImages(images, self.method.world, self.engine.device, self.extractor, self.engine.memory_cap)
        lesson, feed = self.open_task(task, resumed.decisions[first].plan if resumed else None)
        if resumed:
            for index, decision in enumerate(resumed.decisions[first + 1 :], first + 1):
                self._grow(decision.plan, index)
            self.position = resumed
        self._timer = checkpoint.Timer()
        try:
            while plan := (yield from self._train(task, lesson, feed, tensors)):
                self._decide(plan)
                tensors = {}
            self._call("end", lambda: self.method.end_task(task))
            self._check_weights()
        except Diverged as error:
            raise Diverged(f"In task {self.position.tasks_done + 1}, {error}.") from None
        task.close()
        self._count_time()
        self.method.tasks_done = self.position.tasks_done = self.position.tasks_done + 1
        self.position.step = self.position.held = 0
        if self.folder:
            self._save(self.folder / MODEL_FILE, checkpoint.tensors_of(self.method))
            (self.folder / PROGRESS_FILE).unlink(missing_ok=True)

    def _train(self, task: TaskImages, lesson: Lesson, feed: Feed, saved: dict[str, Tensor]) -> Work[Plan | None]:
        """Steps one set of phases until the task ends or the method has a new plan."""
        position, device = self.position, self.engine.device
        hold = position.decisions[-1].plan.get("hold", 0) if position.decisions[-1].step else 0
        if not hold and position.step >= feed.steps and not saved:
            return None
        stepper = self._stepper(feed, hold, saved)
        stops = [] if hold else [(step, each) for each in self.observers for step in each.stops(feed.steps)]
        looked, behind = time.monotonic(), None
        while stepper.done < stepper.steps:
            # Chunks end wherever the host has something to do.
            periods = [] if hold else [feed.epoch_steps, lesson.review_every or feed.epoch_steps]
            ends = [(stepper.done // period + 1) * period for period in periods]
            ends += [step for step, _ in stops if step > stepper.done]
            if not hold and stepper.done % feed.epoch_steps == 0:
                self._shuffle(feed)
            count = min(stepper.done + (GPU_CHUNK if device.type == "cuda" else 1), stepper.steps, *ends) - stepper.done
            self.modes.train()
            stepper.advance(count)
            position.total_steps += count
            position.held, position.step = (stepper.done, position.step) if hold else (0, stepper.done)
            # One chunk stays queued while the one before it is awaited, so the device never runs dry.
            awaited, behind = behind, queued(device)
            yield awaited

            stopping = [observer for step, observer in stops if step == stepper.done]
            finished, saving = stepper.done == stepper.steps, self._timer.due()
            reviewing = finished if hold else lesson.review_every and any(stepper.done % p == 0 for p in periods)
            if finished or saving or reviewing or stopping or time.monotonic() - looked > LOOK_EVERY_SECONDS:
                yield behind
                losses, looked = stepper.recent_losses(), time.monotonic()
                position.curves.add(position.tasks_done + 1, position.total_steps - stepper.done, losses)
                for observer in self.observers:
                    observer.progressed(position.tasks_done + 1, position.step, feed.steps, means(losses))
            if finished or saving or reviewing or stopping:
                stepper.learn_only(None)
                self.modes.eval()
                for key, note in stepper.notes.items():
                    position.notes[key] = sorted({*position.notes.get(key, []), note})
            for observer in stopping:
                self._count_time()
                yield from observer.stopped(self.method, task, feed, stepper.done)
                self._clock = time.monotonic()
            if reviewing and (plan := self._call("review", self.method.review)):
                return plan
            if hold and finished:
                raise RuntimeError("After a hold, review() must return the plan that ends it.")
            if saving and self.folder:
                self._check_weights()
                self._count_time()
                self._save(self.folder / PROGRESS_FILE, stepper.state())
        return None

    def _stepper(self, feed: Feed, hold: int, saved: dict[str, Tensor]) -> Stepper:
        position = self.position
        model = {name.removeprefix("model."): value for name, value in saved.items() if name.startswith("model.")}
        if saved:
            checkpoint.restore(self.method, model)
            self._restore_switches()
        seed = derive(self.seed, "steps", len(position.decisions))
        stepper = self._call("phases", lambda: Stepper(self.method, feed, hold or feed.steps, seed, self.engine))
        if saved:
            for name, value in checkpoint.tensors_of(self.method).items():
                value.detach().copy_(model[name])
            stepper.restore_optimisers(saved)
            self._restore_switches()
        self._shuffle(feed)
        self.modes.train()
        stepper.start(position.held if hold else position.step)
        return stepper

    def _save(self, path: Path, tensors: dict[str, Tensor]) -> None:
        """With what the method froze or put in eval mode, since loading does not run the hooks that did it."""
        position, in_eval = self.position, set(self.modes.in_eval)
        position.frozen = [name for name, parameter in self.method.named_parameters() if not parameter.requires_grad]
        position.in_eval = [name for name, module in self.method.named_modules() if module in in_eval]
        # First, since steps that the checkpoint has are never taken again.
        write_text(path.with_name(CURVES_FILE), position.curves.model_dump_json())
        checkpoint.save(path, position, tensors)

    def _restore_switches(self) -> None:
        if self.position.frozen is not None and self.position.in_eval is not None:
            frozen, in_eval = set(self.position.frozen), set(self.position.in_eval)
            for name, parameter in self.method.named_parameters():
                parameter.requires_grad = name not in frozen
            self.modes.in_eval = [module for name, module in self.method.named_modules() if name in in_eval]

    def _shuffle(self, feed: Feed) -> None:
        epoch = self.position.step // feed.epoch_steps
        reseed(derive(self.seed, "shuffle", self.position.tasks_done, epoch), self.engine.device)
        feed.shuffle()

    def _saved_progress(self) -> tuple[Position | None, dict[str, Tensor]]:
        if self.folder and (self.folder / PROGRESS_FILE).exists():
            position, tensors = checkpoint.load(self.folder / PROGRESS_FILE)
            if position.tasks_done == self.position.tasks_done:
                return position, tensors
        return None, {}

    def _decide(self, plan: Plan) -> None:
        """`grow` gets the plan as it will read back from a checkpoint."""
        position = self.position
        try:
            plan = json.loads(json.dumps(plan, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise ValueError(f"A plan must be JSON with finite numbers, and {plan!r} is not.") from error
        position.decisions.append(Decision(task=position.tasks_done + 1, step=position.step, plan=plan))
        position.held = 0
        self._grow(plan, len(position.decisions) - 1)

    def _grow(self, plan: Plan, index: int) -> None:
        reseed(derive(self.seed, "grow", index), self.engine.device)
        with self.modes.hook(), torch.no_grad():
            self.method.grow(plan)
        self._place()

    def _place(self) -> None:
        method = self.method.to(self.engine.device)
        self.modes.eval()
        # Channels-last breaks `.view`, on weights as on what follows them, so only code that expects it may get it.
        if method.world.convolutional and (method.channels_last or type(method).__module__.startswith("bench.")):
            for parameter in method.parameters():
                if parameter.ndim == 4:
                    parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)

    def _call(self, purpose: str, hook: Callable[[], T]) -> T:
        """Hooks run in eval mode, without gradients, on a random stream of their own."""
        position = self.position
        reseed(derive(self.seed, purpose, position.tasks_done, position.step, position.held), self.engine.device)
        with self.modes.hook(), torch.no_grad():
            return hook()

    def _check_weights(self) -> None:
        weights = [parameter.isfinite().all() for parameter in self.method.parameters() if not is_lazy(parameter)]
        if weights and not torch.stack(weights).all():
            raise Diverged(f"the weights are not finite after step {self.position.step}")

    def _count_time(self) -> None:
        now = time.monotonic()
        self.position.seconds += now - self._clock
        self._clock = now
