"""Whether the training step can be compiled, and captured as a CUDA graph. A step that cannot still runs."""

import traceback
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from bench import compilation
from bench.checking.trial import Trial
from bench.checking.verdict import Needless, Remark
from bench.method import summed
from bench.training.checkpoint import tensors_of
from bench.training.feed import TaskImages
from bench.training.sharing import Work
from bench.training.stepper import Stepper

STEPS = 3
READS_THE_DEVICE = frozenset(
    "item tolist numpy cpu __array__ __bool__ __int__ __float__ __index__ __format__ __repr__ equal allclose "  # noqa: SIM905
    "nonzero argwhere masked_select unique unique_consecutive bincount".split()
)
COPIES_TO_THE_DEVICE = frozenset({"tensor", "new_tensor"})


def check_compilation(trial: Trial) -> str:
    """Traces forward and backward as torch.compile does, but generates no code, which would take minutes."""
    stepper = _last_task(trial)
    batch = stepper.feed.batch(torch.zeros((), dtype=torch.long, device=stepper.device), stepper.steps)
    phases = [(phase, each) for phase, each in zip(stepper.phases, stepper.optimisers, strict=True) if phase.compile]
    for phase, optimiser in phases:
        stepper.learn_only(optimiser)
        try:
            with warnings.catch_warnings(action="ignore"):
                torch.compiler.reset()
                loss = torch.compile(phase.loss, backend="aot_eager", fullgraph=True, dynamic=False)(batch)
                if learning := [each for each in optimiser.parameters if each.requires_grad and not is_lazy(each)]:
                    torch.autograd.grad(summed(loss), learning, allow_unused=True)
        except Exception as error:
            reason = compilation.failure(error) or str(error).strip().partition("\n")[0]
            where = "".join(traceback.format_list(getattr(error, "real_stack", None) or [])[-1:])
            raise Remark(f"The {phase.name} loss runs in pieces or uncompiled: {reason}\n{where}") from error
    left_out = [phase.name for phase in stepper.phases if not phase.compile]
    parts = [f"one graph for {', '.join(phase.name for phase, _ in phases)}"] if phases else []
    return "; ".join(parts + [f"{name} has compile=False" for name in left_out])


def check_capture(trial: Trial) -> str:
    stepper, watch = _last_task(trial), _Watch()
    stepper.losses = [watch.around(loss) for loss in stepper.losses]
    stepper.phases = [
        replace(phase, after_step=phase.after_step and watch.around(phase.after_step)) for phase in stepper.phases
    ]
    for optimiser in stepper.optimisers:
        optimiser.schedule = optimiser.schedule and watch.around(optimiser.schedule)
    before, traces = tensors_of(stepper.method), []
    for _ in range(STEPS):
        stepper.advance(1)
        traces.append(watch.calls)
        watch.calls = []
    slower = "It runs uncaptured, more slowly on a GPU"
    if watch.obstacle:
        raise Remark(f"{slower}: {watch.obstacle}")
    if obstacle := stepper.obstacle_to_capture(before):
        raise Remark(f"{slower}: {obstacle}.")
    # The first step may fill caches.
    for first, second in zip([*traces[-2], ("the end", "")], [*traces[-1], ("the end", "")], strict=False):
        if first != second:
            raise Remark(
                f"Python values change between steps, which a graph would freeze: {first[0]}, then {second[0]}. "
                f"Derive them from batch.step or torch's random numbers.\n{second[1]}"
            )
    if stepper.device.type != "cuda":
        return "the step never reads from the device and is the same each time (not tried on a GPU)"
    return _capture_on_the_gpu(trial)


def _capture_on_the_gpu(trial: Trial) -> str:
    notes: dict[str, str] = {}

    def capture() -> Work[None]:
        stepper = _last_task(trial, capture=True)
        stepper.start(stepper.done)
        notes.update(stepper.notes)
        yield None

    trial.finish(capture())
    if notes["captured"] != "yes":
        raise Remark(f"It runs uncaptured: {notes['captured'].removeprefix('no: ')}")
    return "captured as a CUDA graph, which matches the eager step"


def _last_task(trial: Trial, capture: bool = False) -> Stepper:
    """About to take the last task's first step."""
    trainer = trial.trainer()
    for images in trial.tasks[:-1]:
        trial.finish(trainer.learn(images))
    _, feed = trainer.open_task(TaskImages(trial.tasks[-1], trial.world, trial.subject.device, trainer.extractor))
    feed.shuffle()
    with torch.no_grad():
        stepper = Stepper(trainer.method, feed, max(STEPS + 1, feed.steps), 0, replace(trainer.engine, capture=capture))
    if not stepper.phases:
        raise Needless("it takes no steps")
    trainer.modes.train()
    stepper.settle()
    return stepper


class _Watch(TorchFunctionMode):
    """Notes each torch call that the method makes, with its shapes and Python arguments."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[str, str]] = []
        self.obstacle = ""

    def around(self, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def watched(argument: Any) -> Any:
            with self:
                return function(argument)

        return watched

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        indices = (args[1] if isinstance(args[1], tuple) else args[1:2]) if name.endswith("etitem__") else ()
        fills = name == "__setitem__" and not isinstance(args[2], Tensor)
        if name in READS_THE_DEVICE:
            self.obstacle = self.obstacle or f"{name} waits for the device.\n{_caller()}"
        elif not fills and any(isinstance(index, Tensor) and index.dtype == torch.bool for index in indices):
            self.obstacle = self.obstacle or f"indexing by a mask waits for the device. Use where().\n{_caller()}"
        elif name in COPIES_TO_THE_DEVICE or any(isinstance(index, list) for index in indices):
            self.obstacle = self.obstacle or f"Python numbers are copied to the device. Use a buffer.\n{_caller()}"
        if name != "__get__":
            self.calls.append((f"{name}({_outline([*args, *kwargs.values()])})", _caller()))
        return func(*args, **kwargs)


def _outline(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"tensor{list(value.shape)}"
    if isinstance(value, list | tuple):
        return ", ".join(map(_outline, value))
    return repr(value) if isinstance(value, int | float | str | slice) else type(value).__name__


def _caller() -> str:
    """The innermost line outside torch and this file."""
    library = str(Path(torch.__file__).parent)
    frames = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None))
    return next((f"{file}, line {line}" for file, line in frames if file != __file__ and library not in file), "")
