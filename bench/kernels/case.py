"""What a kernel's benchmark is made of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from bench.training.stepper import Engine


@dataclass(frozen=True)
class Side:
    """One way to do a kernel's work."""

    run: Callable[[], Any]
    """What is timed."""
    answer: Callable[[], Tensor] | None = None
    """What is compared with the reference's answer, once and before any `run`. By default, what `run` returns."""
    tolerance: float = 0.0
    """How far a fast side's answer may lie from the reference's."""
    share: float = 1.0
    """How much of the work one `run` does: a slow loop is timed on some images, a short step on many repeats."""
    uses_numpy: bool = False


def largest_difference(found: Tensor, expected: Tensor) -> float:
    return float((found - expected).abs().max())


def relative_difference(found: Tensor, expected: Tensor) -> float:
    return float((found - expected).norm() / expected.norm())


@dataclass(frozen=True)
class Contest:
    """A kernel's inputs, bound to the reference and to the product's path in each precision that it offers."""

    work: str
    reference: Side
    fast: dict[str, Side]
    """By the name of the products' dtype. The default precision comes first."""
    difference: Callable[[Tensor, Tensor], float] = largest_difference
    flops: Callable[[], float] | None = None
    """Of the matrix products and convolutions that the work needs, where they are what bounds it."""
    notes: Callable[[], dict[str, object]] = dict
    """Like `flops`, it is called after the answers."""
    limits: dict[str, float] = field(default_factory=dict)
    """Notes that must not exceed a value."""


@dataclass(frozen=True)
class Case:
    kernel: str
    size: str
    reference: str
    build: Callable[[Engine], Contest]
    gpu_only: bool = False

    @property
    def name(self) -> str:
        return f"{self.kernel}/{self.size}"
