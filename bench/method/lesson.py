"""What passes between a method and the training loop."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import reduce
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from bench.errors import BadInput

BLOCK = 100

Loss = Tensor | Mapping[str, Tensor]
"""A scalar, or named scalars whose sum is minimised. Each name gets a curve."""


class Examples(NamedTuple):
    images: Tensor
    """N x C x H x W, in the sequence's pixel range."""
    labels: Tensor | None = None
    """Classes, on a supervised sequence."""
    codes: Tensor | None = None
    """Whole numbers that a method gave its replayed images. Real images among them have -1."""


class Batch(NamedTuple):
    """`Examples`, and where training stands. The step is a tensor so that a captured graph can advance it."""

    images: Tensor
    labels: Tensor | None
    codes: Tensor | None
    step: Tensor
    steps: int

    @property
    def progress(self) -> Tensor:
        """From 0 to 1 over the task."""
        return self.step / self.steps


class TrainSet(Protocol):
    """The current task's training images. It closes when the task ends."""

    def __len__(self) -> int: ...

    def take(self, count: int) -> Examples:
        """Up to `count` random examples, none twice."""

    def draw(self, count: int) -> Examples:
        """Random examples, with replacement. A loss may call this."""

    def mean(self) -> Tensor:
        """The mean image, in [0, 1]."""

    def frechet_distance(self, images: Tensor) -> float:
        """Between the features of `images` and those of `world.kds_images` of this task's."""


@dataclass(frozen=True)
class Lesson:
    """How to train on a task."""

    replay: Callable[[int], Tensor | Examples] | None = None
    """Draws that many images. It is called before the first step, and its images join the task's in every epoch."""
    replay_count: int = 0
    epochs: int | None = None
    """In place of `world.epochs`."""
    review_every: int | None = None
    """Call `review` after this many steps, and after each epoch."""


@dataclass(frozen=True)
class Adam:
    """Whatever is left as None comes from the sequence and the budget."""

    learning_rate: float | None = None
    betas: tuple[float, float] | None = None
    eps: float | None = None
    weight_decay: float = 0
    """Decoupled, as in AdamW."""
    clip_norm: float | None = None
    schedule: Callable[[Tensor], Tensor | float] | None = None
    """From `Batch.progress` to a factor on the learning rate. Only a tensor lets a GPU capture the step."""
    gates: Mapping[Tensor, Tensor] | None = None
    """From parameters to boolean scalars, which the loss sets in place. Under False, a parameter sits the step out."""


@dataclass(frozen=True)
class Phase:
    """One optimiser step on a batch. Gradients reach only those of its `parameters` that are not frozen."""

    name: str
    parameters: Iterable[nn.Parameter]
    loss: Callable[[Batch], Loss]
    adam: Adam = field(default_factory=Adam)
    after_step: Callable[[Batch], object] | None = None
    """Runs without gradients: weight averaging, counters. It may read `grad`, and changes tensors in place."""
    compile: bool = True
    """False for a loss that torch.compile cannot differentiate, such as a gradient penalty."""
    _: KW_ONLY
    optimiser: torch.optim.Optimizer | None = None
    """In place of `adam`: a new one, on the same parameters."""
    clip_norm: float | None = None
    schedule: Callable[[Tensor], Tensor | float] | None = None
    """These two are as in `Adam`, for any optimiser."""
    every: int = 1
    """It steps on batches 0, `every`, 2 * `every` and so on of a task, and sits the others out."""

    def __post_init__(self) -> None:
        if not isinstance(self.adam, Adam) or not isinstance(self.optimiser, torch.optim.Optimizer | None):
            raise BadInput(
                f"The {self.name} phase takes adam=bench.method.Adam(...), or a torch optimiser by keyword, "
                "as in optimiser=torch.optim.SGD(parameters, lr=0.01)."
            )
        if self.optimiser and self.adam != Adam():
            raise BadInput(f"The {self.name} phase has both `adam` and `optimiser`. Drop one.")
        if not isinstance(self.every, int) or self.every < 1:
            raise BadInput(f"The {self.name} phase has every={self.every!r}. Give a whole number from 1.")
        # A generator would be empty the second time that this phase is used.
        object.__setattr__(self, "parameters", list(self.parameters))


def summed(loss: Loss) -> Tensor:
    return reduce(operator.add, loss.values()) if isinstance(loss, Mapping) else loss


def add_terms(loss: Loss, **terms: Tensor) -> dict[str, Tensor]:
    """A loss that had no names becomes the term `loss`. Terms of one name are added up."""
    named = dict(loss) if isinstance(loss, Mapping) else {"loss": loss}
    return named | {name: named[name] + value if name in named else value for name, value in terms.items()}


def equal_shares(sources: Sequence[Callable[[int], Examples]], count: int) -> Examples:
    """A batch in which each row is equally likely to come from each source; `codes` says from which.

    Each source is asked for the same fixed number of rows, so the step keeps static shapes.
    """
    each = -(-count // len(sources))
    with torch.no_grad():
        parts = [source(each) for source in sources]
    images = torch.cat([part.images for part in parts])
    labels = [part.labels for part in parts if part.labels is not None]
    rows = torch.rand(len(images), device=images.device).argsort()[:count]
    return Examples(images[rows], torch.cat(labels)[rows] if labels else None, rows // each)


def mean_in_blocks(score: Callable[[Tensor], Tensor], images: Tensor) -> float:
    """The mean of a per-image score, in bounded memory."""
    return torch.cat([score(block) for block in images.split(BLOCK)]).mean().item()


def draw_in_blocks(draw: Callable[[int], Tensor], count: int) -> Tensor:
    """`draw(count)`, in bounded memory."""
    return torch.cat([draw(min(BLOCK, count - start)) for start in range(0, count, BLOCK)])
