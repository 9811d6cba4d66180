"""Training steps for one fixed set of phases: eager, compiled or captured, with the same code for each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from bench import compilation
from bench.method import Batch, Loss, Method
from bench.precision import autocast, fast_products, training_precision
from bench.training.checkpoint import tensors_of
from bench.training.feed import Feed
from bench.training.graphs import CapturedStep, NotCapturable
from bench.training.losses import LossHistory, Stretch
from bench.training.optimiser import FusedAdam, Optimiser
from bench.training.seeds import reseed
from bench.training.torch_optimiser import TorchOptimiser

COMPILE_PAYS_FROM = {"cpu": 20_000, "cuda": 50_000}
"""Steps with one set of phases."""


@dataclass(frozen=True)
class Engine:
    """How to run. None of it changes a result beyond rounding and the choice of random numbers."""

    device: torch.device
    precision: str = "auto"
    compile: str = "auto"
    capture: bool = True
    memory_cap: int | None = None


class Stepper:
    def __init__(self, method: Method, feed: Feed, steps: int, seed: int, engine: Engine) -> None:
        self.method, self.feed, self.steps, self.seed, self.engine = method, feed, steps, seed, engine
        self.device = engine.device
        self.precision = training_precision(engine.precision, self.device, method.world.convolutional)
        self.phases = list(method.phases())
        self.optimisers = [
            TorchOptimiser(phase, phase.optimiser) if phase.optimiser else FusedAdam(phase, method.world)
            for phase in self.phases
        ]
        self.losses: list[Callable[[Batch], Loss]] = [phase.loss for phase in self.phases]
        self.notes = {"precision": self.precision, "compiled": "no", "captured": "no"}
        self.done = self._checked = 0
        self._step = torch.zeros((), dtype=torch.long, device=self.device)
        self._history = LossHistory(self.phases, steps, self.device)
        self._captured: CapturedStep | None = None
        self._learning: Optimiser | None = None
        self._parameters = list(method.parameters())
        self._paused: list[Tensor] = []
        self._postponed = False

    def state(self) -> dict[str, Tensor]:
        """Every tensor that a step changes."""
        state = {f"model.{name}": value for name, value in tensors_of(self.method).items()}
        for index, optimiser in enumerate(self.optimisers):
            state |= {f"{optimiser.kind}.{index}.{name}": value for name, value in optimiser.state().items()}
        return state

    def restore_optimisers(self, saved: Mapping[str, Tensor]) -> None:
        for index, optimiser in enumerate(self.optimisers):
            own = f"{optimiser.kind}.{index}."
            optimiser.restore({name.removeprefix(own): value for name, value in saved.items() if name.startswith(own)})

    def start(self, done: int = 0) -> None:
        """Compiles and captures where that works and pays, leaving the model as it was."""
        self.done = self._checked = done
        self._step.fill_(done)
        self._postponed = self._unsettled()
        if not self._postponed:
            self._speed_up()

    def settle(self) -> None:
        """Takes the first step plainly, if that gives lazy layers their shapes or empty buffers their values."""
        if self._unsettled():
            self._postponed = False
            self.advance(1)

    def _unsettled(self) -> bool:
        buffers = (buffer for module in self.method.modules() for buffer in module._buffers.values())
        return not self.done and any(each is None or is_lazy(each) for each in (*self._parameters, *buffers))

    def _speed_up(self) -> None:
        pays = self.steps >= COMPILE_PAYS_FROM[self.device.type]
        wants_compiling = pays if self.engine.compile == "auto" else self.engine.compile == "on"
        wants_capturing = self.engine.capture and self.device.type == "cuda"
        if self.feed.streams:
            wants_capturing, self.notes["captured"] = False, "no: its images are streamed from the disk"
        if self.done >= self.steps or not (wants_compiling or wants_capturing):
            return
        if any(map(is_lazy, self._parameters)):
            self.notes |= dict.fromkeys(("compiled", "captured"), "no: a lazy layer has not run yet")
            return
        live = {f"model.{name}": value for name, value in tensors_of(self.method).items()}
        kept = {name: value.detach().clone() for name, value in self.state().items()}
        buffers = [(module._buffers, dict(module._buffers)) for module in self.method.modules()]

        @torch.no_grad()
        def roll_back() -> None:
            for name, value in live.items():
                value.copy_(kept[name])
            self.restore_optimisers(kept)
            self._step.fill_(self.done)
            for now, originals in buffers:
                now.update(originals)

        with fast_products(self.precision, self.device):
            if wants_compiling and any(phase.compile for phase in self.phases):
                self._compile()
                roll_back()
            if wants_capturing:
                self._capture(roll_back)
                roll_back()
        self._history.forget_from(self.done)

    def advance(self, count: int) -> None:
        """Takes steps without waiting for the device."""
        if self._postponed:
            self.settle()
            self._speed_up()
            count -= 1
        seeds = range(self.seed + self.done, self.seed + self.done + count)
        if self._captured:
            self._captured.replay(seeds)
        else:
            with fast_products(self.precision, self.device):
                for seed in seeds:
                    reseed(seed, self.device)
                    self._take_step(seed - self.seed)
        self.done += count
        if self.done >= self.steps:
            self.learn_only(None)

    def learn_only(self, optimiser: Optimiser | None) -> None:
        """Freezes the parameters of other phases, until the next call. None leaves only what the method froze.

        Autograd then keeps nothing for earlier tasks' halves, or for the critic while the generator learns.
        """
        if self._learning is not optimiser:
            for parameter in self._paused:
                parameter.requires_grad = True
            own = set(map(id, optimiser.parameters if optimiser else self._parameters))
            self._paused = [each for each in self._parameters if each.requires_grad and id(each) not in own]
            for parameter in self._paused:
                parameter.requires_grad = False
            self._learning = optimiser

    def obstacle_to_capture(self, before: dict[str, Tensor]) -> str | None:
        """What the steps since `before` did in Python, which a graph would not repeat."""
        for phase in self.phases:
            if phase.optimiser:
                return f"the {phase.name} phase has an optimiser of its own"
            if phase.every > 1:
                return f"the {phase.name} phase sits some batches out"
        if replaced := [name for name, value in tensors_of(self.method).items() if value is not before.get(name)]:
            return f"the step replaces {replaced[0]}. Change it in place"
        if any(optimiser.schedules_on_host for optimiser in self.optimisers):
            return "a schedule returns a Python number. Compute it from its argument with torch's functions"
        return None

    def recent_losses(self) -> list[Stretch]:
        """Those since the last call. Raises `Diverged` at the first that is not finite."""
        recent, self._checked = self._history.between(self._checked, self.done), self.done
        return recent

    def _take_step(self, number: int = 0) -> None:
        """`number` is `_step`, known without waiting for the device. At 0 every phase is due, as a trial needs."""
        batch = self.feed.batch(self._step, self.steps)
        for index, (phase, optimiser) in enumerate(zip(self.phases, self.optimisers, strict=True)):
            if number % phase.every:
                continue
            self.learn_only(optimiser)
            with torch.enable_grad():
                with autocast(self.precision, self.device):
                    loss = self.losses[index](batch)
                total = self._history.total(index, loss)
                gradients = optimiser.descend(total, batch)
            with torch.no_grad():
                self._history.note(index, self._step, total, loss)
                if phase.after_step:
                    self._after_step(phase.after_step, batch, gradients)
        self._step += 1

    def _after_step(self, hook: Callable[[Batch], object], batch: Batch, gradients: dict[Tensor, Tensor]) -> None:
        """It finds `grad` and `requires_grad` as they would be after a plain optimiser's step."""
        self.learn_only(None)
        for parameter, gradient in gradients.items():
            parameter.grad = gradient
        hook(batch)
        for parameter in gradients:
            parameter.grad = None

    def _compile(self) -> None:
        self.losses = [compilation.compiled(phase.loss) if phase.compile else phase.loss for phase in self.phases]
        try:
            self._take_step()
            self.notes["compiled"] = "yes"
        except Exception as error:
            if not (reason := compilation.failure(error)):
                raise
            self.losses = [phase.loss for phase in self.phases]
            self.notes["compiled"] = f"no: {reason}"

    def _capture(self, roll_back: Callable[[], None]) -> None:
        trial_steps = min(2, self.steps - self.done)

        def outcome() -> list[Tensor]:
            moments = [torch.cat([mean.flatten() for mean in each.means]) for each in self.optimisers if each.means]
            return [self._history.totals[:, self.done : self.done + trial_steps].clone(), *moments]

        def step() -> None:
            before = tensors_of(self.method)
            self._take_step()
            if obstacle := self.obstacle_to_capture(before):
                raise NotCapturable(obstacle)

        try:
            self._captured = CapturedStep(step, roll_back, outcome, trial_steps, self.device)
            self.notes["captured"] = "yes"
        except NotCapturable as reason:
            self.notes["captured"] = f"no: {reason}"
