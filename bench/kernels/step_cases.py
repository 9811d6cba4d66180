"""Training steps of the real trainer, beside a plain loop."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from bench.data import Images
from bench.kernels.case import Case, Contest, Side, relative_difference
from bench.kernels.plain import PlainBinaryVae, PlainDegm, PlainDts, PlainFlow, PlainTraining, log_weights
from bench.kernels.sample import fashion
from bench.method import Method, OneVae, VaeSettings, World
from bench.method.component import resamples
from bench.precision import training_precision
from bench.running import registry
from bench.training.seeds import reseed
from bench.training.sharing import Work, run_together
from bench.training.stepper import COMPILE_PAYS_FROM, Engine, Stepper
from bench.training.trainer import GPU_CHUNK, Observer, Trainer

EPOCH_STEPS = 8 * GPU_CHUNK
PAPER_EPOCH_STEPS = 60_000 // 64
REFERENCE = "eager float32, default Adam"


@dataclass(frozen=True)
class Workload:
    title: str
    build: Callable[[World], Method]
    plain: type[PlainTraining]
    world: World
    paper_size: bool
    seeds: int = 1
    importance_samples: int = 1

    @property
    def checked_steps(self) -> int:
        return 1 if self.world.convolutional else 16

    def draws_otherwise(self, engine: Engine) -> bool:
        """Than the plain loop: compiled steps have other random numbers, and resampling needs more."""
        return engine.compile != "off" or resamples(self.importance_samples, engine.device)

    def steps_a_call(self, device: torch.device) -> tuple[int, int]:
        """For the trainer, whose calls must end where its chunks do, and for the plain loop."""
        if device.type == "cuda":
            return (GPU_CHUNK, 4) if self.world.convolutional else (EPOCH_STEPS, 16)
        return (1, 1) if self.world.convolutional else (4, 4)

    def images(self) -> np.ndarray:
        pixels = fashion("train")[0]
        if self.world.convolutional:
            pixels = np.pad(pixels, ((0, 0), (0, 0), (2, 2), (2, 2))).repeat(3, axis=1)
        return np.resize(pixels, (EPOCH_STEPS * self.world.batch_size, *self.world.shape))


class _StopAt(Observer):
    def __init__(self, *steps: int) -> None:
        self.steps = steps

    def stops(self, steps: int) -> Sequence[int]:
        return self.steps


class PausedTrainer(Trainer):
    """Learns one long task, a few steps at a time, and remembers where it started."""

    def __init__(self, workload: Workload, images: np.ndarray, seed: int, engine: Engine) -> None:
        super().__init__(
            partial(workload.build, workload.world),
            seed,
            engine,
            observers=[_StopAt(workload.checked_steps, GPU_CHUNK)],
        )
        self._work = self.learn(Images(images))

    def _stepper(self, *arguments: Any) -> Stepper:
        self.stepper = super()._stepper(*arguments)
        self.start = {name: value.to("cpu", copy=True) for name, value in self.method.state_dict().items()}
        self.first_weights = [_joined(each.parameters).cpu() for each in self.stepper.optimisers]
        assert isinstance(self.stepper.feed.stored, Tensor)
        self.stored = self.stepper.feed.stored
        self.first_feed = deepcopy(self.stepper.feed, {id(self.stored): self.stored})
        return self.stepper

    def to_next_multiple(self, steps: int) -> Work[None]:
        goal = (self.position.total_steps // steps + 1) * steps
        while self.position.total_steps < goal:
            yield next(self._work)


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def _outcome(means: list[Sequence[Tensor]], weights: list[Sequence[Tensor]], start: list[Tensor]) -> Tensor:
    """A row for each phase: how far its weights have moved, then Adam's mean gradient."""
    rows = [
        torch.cat([(_joined(now).cpu() - before).norm()[None], _joined(mean).cpu()])
        for mean, now, before in zip(means, weights, start, strict=True)
    ]
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)


def _worst_phase(found: Tensor, expected: Tensor) -> float:
    parts = [(a[part], b[part]) for a, b in zip(found, expected, strict=True) for part in (slice(1), slice(1, None))]
    return float(np.max([relative_difference(a, b) for a, b in parts]))


@torch.no_grad()
def _gain(model: Any, start: dict[str, Tensor], stored: Tensor) -> Tensor:
    """Nats that a binary VAE's ELBO has risen. Between steps with other random numbers, only this can agree."""
    before, x = deepcopy(model), (stored[:256] > 127).float()
    before.load_state_dict(start)
    bounds = []
    for each in (before, model):
        reseed(0, x.device)
        bounds.append(log_weights(each.vae, x, 4).mean())
    return bounds[1] - bounds[0]


class _FlopCounter(TorchDispatchMode):
    """FlopCounterMode's formulas without its module hooks, which fail on a gradient penalty."""

    total = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if formula := flop_registry.get(func.overloadpacket):
            self.total += formula(*args, **kwargs or {}, out_val=result)
        return result


class _Fast:
    """The workload's seeds in one precision, run together as `bench run` runs them."""

    def __init__(self, workload: Workload, images: np.ndarray, engine: Engine) -> None:
        self.workload, self.device = workload, engine.device
        self.draws_otherwise = workload.draws_otherwise(engine)
        self.trainers = [PausedTrainer(workload, images, seed, engine) for seed in range(workload.seeds)]
        self.first = self.trainers[0]
        self.answer = cache(self._first_steps)

    def _advance(self, steps: int) -> None:
        run_together([each.to_next_multiple(steps) for each in self.trainers], self.device, len(self.trainers))

    def _first_steps(self) -> Tensor:
        self._advance(self.workload.checked_steps)
        if self.draws_otherwise:
            return _gain(self.first.method, self.first.start, self.first.stored)
        optimisers = self.first.stepper.optimisers
        return _outcome([o.means for o in optimisers], [o.parameters for o in optimisers], self.first.first_weights)

    def run(self) -> None:
        self.answer()
        self._advance(self.workload.steps_a_call(self.device)[0])


class _Reference:
    """The plain loop, from the weights that the first seed started with."""

    def __init__(self, fast: _Fast) -> None:
        self.fast, self.workload, self.flops = fast, fast.workload, 0
        self.loop = cache(self._loop)

    def _loop(self) -> PlainTraining:
        self.fast.answer()
        trainer = self.fast.first
        loop = self.workload.plain(trainer.method, trainer.stored)
        loop.model.load_state_dict(trainer.start)
        return loop

    def answer(self) -> Tensor:
        """On the trainer's batches and seeds."""
        loop, trainer, device = self.loop(), self.fast.first, self.fast.device
        with _FlopCounter() as counter:
            for step in range(self.workload.checked_steps):
                reseed(trainer.stepper.seed + step, device)
                loop.step(trainer.first_feed.batch(torch.tensor(step, device=device), trainer.stepper.steps).images)
        self.flops = counter.total // self.workload.checked_steps
        if self.fast.draws_otherwise:
            return _gain(loop.model, trainer.start, trainer.stored)
        weights = [optimiser.param_groups[0]["params"] for optimiser in loop.optimisers]
        means = [
            [o.state[weight]["exp_avg"] for weight in own] for o, own in zip(loop.optimisers, weights, strict=True)
        ]
        return _outcome([*means], weights, trainer.first_weights)

    def run(self) -> None:
        self.loop().train(self.workload.steps_a_call(self.fast.device)[1])


def steps(workload: Workload, engine: Engine) -> Contest:
    pays = workload.paper_size and workload.world.epochs * EPOCH_STEPS >= COMPILE_PAYS_FROM[engine.device.type]
    compiles = pays and engine.compile != "off" and not workload.world.convolutional
    engine = replace(engine, compile="on" if compiles else "off")
    device, images = engine.device, workload.images()
    asked = {training_precision(name, device, workload.world.convolutional): name for name in ("auto", "float32")}
    fast = {name: _Fast(workload, images, replace(engine, precision=given)) for name, given in asked.items()}
    reference = _Reference(next(iter(fast.values())))
    fast_steps, plain_steps = workload.steps_a_call(device)

    by_gain = workload.draws_otherwise(engine)

    def tolerance(precision: str) -> float:
        if precision == "bfloat16":
            return 0.25  # Rounding flips some ReLUs.
        return 0.1 if by_gain or device.type == "cuda" else 0.01  # On a GPU the reference's convolutions use TF32.

    return Contest(
        work=f"{workload.title}, batch {workload.world.batch_size}, compile {engine.compile}",
        reference=Side(reference.run, reference.answer, share=plain_steps / workload.seeds),
        fast={name: Side(side.run, side.answer, tolerance(name), share=fast_steps) for name, side in fast.items()},
        difference=relative_difference if by_gain else _worst_phase,
        flops=lambda: workload.seeds * reference.flops,
        notes=lambda: {
            f"{key} in {name}": side.first.stepper.notes[key]
            for name, side in fast.items()
            for key in ("compiled", "captured")[: 2 if device.type == "cuda" else 1]
        },
    )


def _epochs(paper_epochs: int) -> int:
    """As many steps as a task of the paper has, which decides whether compiling pays."""
    return paper_epochs * PAPER_EPOCH_STEPS // EPOCH_STEPS


def _binary(samples: int, size: str, seeds: int = 1) -> Case:
    world = World(epochs=_epochs(500), batch_size=64 if size == "large" else 16)
    title = f"one step of {f'each of {seeds} binary VAEs' if seeds > 1 else 'a binary VAE'}, K = {samples}"
    build = partial(OneVae, VaeSettings(importance_samples=samples))
    workload = Workload(title, build, PlainBinaryVae, world, size == "large", seeds, samples)
    name = f"step-k{samples}" if seeds == 1 else f"seeds-k{samples}"
    return Case(name, size, REFERENCE, partial(steps, workload), gpu_only=seeds > 1)


def _registered(name: str, world: World) -> Any:
    entry = registry.find(name)
    return entry.kind(entry.kind.Settings(), world)


def _dts_after_one_task(world: World) -> Method:
    """Its next task adds a second expert, and the student's batch comes from both and from the task."""
    kind = registry.find("d-ts-nll").kind
    method = kind(kind.Settings.model_validate({"score": "nll", "threshold": 0, "recipe": "paper"}), world)
    method.grow({"action": "expand", "expert": 0})
    method.tasks_done = 1
    return method


def started_flow(world: World) -> Method:
    """No layer is left at zero, where it would hide those before it from the comparison."""
    method = _registered("flow-finetune", world)
    for weight in method.parameters():
        if not weight.any():
            torch.nn.init.normal_(weight, std=0.5 / weight[0].numel() ** 0.5)
    return method


def _colour(
    name: str, title: str, build: Callable[[World], Method], plain: type[PlainTraining], size: str, widest: float = 1
) -> Case:
    width, batch_size = (widest, 64) if size == "large" else (1 / 8, 16)
    world = World(size=32, channels=3, binary=False, learning_rate=2e-4, epochs=_epochs(20), kds_images=2)
    world = world.model_copy(update={"width": width, "batch_size": batch_size})
    workload = Workload(f"one step of {title} at 32 x 32, width {width:g}", build, plain, world, size == "large")
    return Case(name, size, REFERENCE, partial(steps, workload))


CASES = [
    *(_binary(samples, size) for samples in (1, 5, 50) for size in ("small", "large")),
    *(_binary(samples, "large", seeds=5) for samples in (1, 5, 50)),
    *(
        _colour("step-degm", "a basic DEGM node", partial(_registered, "degm"), PlainDegm, s)
        for s in ("small", "large")
    ),
    *(_colour("step-d-ts", "D-TS with two experts", _dts_after_one_task, PlainDts, s) for s in ("small", "large")),
    *(_colour("step-flow", "the flow", started_flow, PlainFlow, s, widest=1 / 2) for s in ("small", "large")),
]
