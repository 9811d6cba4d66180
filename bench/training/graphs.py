"""A whole training step as one CUDA graph, trusted only after it has matched the eager step."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from bench.training.seeds import reseed

TOLERANCE = 0.1
"""Relative. Some bfloat16 kernels sum in no fixed order; a stale input or random number is off by far more."""


class NotCapturable(Exception):
    pass


class CapturedStep:
    """`outcome` reads what the steps computed, and `roll_back` undoes them."""

    def __init__(
        self,
        step: Callable[[], None],
        roll_back: Callable[[], None],
        outcome: Callable[[], list[Tensor]],
        trial_steps: int,
        device: torch.device,
    ) -> None:
        # The first step also warms up cuBLAS and cuDNN, which may not happen inside a capture.
        for seed in range(trial_steps):
            reseed(seed, device)
            step()
        expected = outcome()
        roll_back()
        # A graph reads its seed from its generator's device memory, so graphs on other streams must not share one.
        self._generator = torch.Generator(device)
        self._graph = torch.cuda.CUDAGraph()
        try:
            with _refusing_waits():
                step()
            roll_back()
            with _drawing_from(self._generator, device), torch.cuda.graph(self._graph, stream=_side_stream()):
                step()
        except RuntimeError as error:
            raise NotCapturable(str(error).strip().splitlines()[0]) from error
        self.replay(range(trial_steps))
        for eager, replayed in zip(expected, outcome(), strict=True):
            if (replayed - eager).norm() > TOLERANCE * eager.norm() + 1e-6:
                raise NotCapturable("the captured step differs from the eager one")

    def replay(self, seeds: Iterable[int]) -> None:
        for seed in seeds:
            self._generator.manual_seed(seed)
            self._graph.replay()


def _side_stream() -> torch.cuda.Stream | None:
    """The run's own stream where it has one: cuBLAS keeps a workspace for each, and concurrent graphs need two."""
    stream = torch.cuda.current_stream()
    return None if stream == torch.cuda.default_stream() else stream


@contextmanager
def _drawing_from(generator: torch.Generator, device: torch.device) -> Iterator[None]:
    default = torch.cuda.default_generators[device.index or 0]
    before = default.graphsafe_get_state()
    default.graphsafe_set_state(generator)
    try:
        yield
    finally:
        default.graphsafe_set_state(before)


@contextmanager
def _refusing_waits() -> Iterator[None]:
    """Finds a step that waits for the device before it can spoil a capture."""
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
