"""A method learns from the current task alone: not from test images, files, or past images that nobody counts."""

import gc
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.checking.outputs import outputs, scores_of
from bench.checking.trial import Trial, differences, weights
from bench.checking.verdict import Fault
from bench.method import Method
from bench.training.checkpoint import tensors_of

DATA_FILE = re.compile(r"(\.(np[yz]|mat|gz|tar|zip|png|jpe?g|h5|hdf5|parquet|csv|pixels)|ubyte|_batch(_\d)?)$", re.I)

_opened: list[list[str]] = []


def check_test_data(trial: Trial) -> str:
    def score(method: Method) -> None:
        before = weights(method)
        outputs(trial, method)
        if changed := differences(before, weights(method)):
            raise Fault(f"Scoring test images changed {changed}. Only training may change the model.")
        _require_images_scored_alone(trial, method)

    with _files_opened() as files:
        scored = trial.train(after_task=score)
    if data := [name for name in files if _is_data(Path(name))]:
        raise Fault(f"It opens {data[0]}. A method may read no images but those of the TrainSet that it is given.")
    if changed := differences(weights(trial.reference.method), weights(scored.method)):
        raise Fault(f"Scoring test images between tasks changed {changed}. Keep nothing from scoring.")
    return "scoring changes nothing, each image is scored alone, and no data file is opened"


def check_past_data(trial: Trial) -> str:
    method = trial.reference.method
    seen = {np.packbits(image > 0).tobytes() for task in trial.tasks for image in task.pixels}
    counted = {value.untyped_storage().data_ptr() for value in tensors_of(method).values()}

    def copies(value: Tensor) -> set[bytes]:
        size = trial.tasks[0].pixels[0].size
        if value.layout != torch.strided or value.is_complex() or not value.numel() or value.numel() % size:
            return set()
        return {np.packbits(row).tobytes() for row in (value.detach() > 0).reshape(-1, size).cpu().numpy()} & seen

    stray = (value for value in _reachable_arrays(method) if value.untyped_storage().data_ptr() not in counted)
    if hidden := set().union(*map(copies, stray)):
        raise Fault(
            f"It keeps {len(hidden)} images of finished tasks outside its buffers, where they are neither saved nor "
            "counted. Keep them with register_buffer, or let them go in end_task()."
        )
    kept = {name: (len(found), value.nbytes) for name, value in method.named_buffers() if (found := copies(value))}
    stores = [f"{count} past images in {name} ({size:,} bytes)" for name, (count, size) in kept.items()]
    return f"keeps {', '.join(stores)}, counted in stored_bytes" if stores else "keeps no image of a finished task"


def _require_images_scored_alone(trial: Trial, method: Method) -> None:
    x = trial.test_images(method)
    among_others, among_copies = (scores_of(trial, method, each)[0] for each in (x, x[:1].expand_as(x).contiguous()))
    if not torch.allclose(among_others, among_copies, rtol=1e-4, atol=1e-3):
        raise Fault("A test image's score depends on the others in its batch. Use no batch statistics in eval mode.")


def _is_data(path: Path) -> bool:
    in_library = any(path.is_relative_to(prefix) for prefix in (sys.prefix, sys.base_prefix))
    return not in_library and DATA_FILE.search(path.name) is not None


@cache
def _listen_for_opens() -> None:
    """An audit hook cannot be removed, so there is only ever one."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if _opened and event == "open" and isinstance(arguments[0], str | Path):
            _opened[-1].append(str(arguments[0]))

    sys.addaudithook(hook)


@contextmanager
def _files_opened() -> Iterator[list[str]]:
    _listen_for_opens()
    _opened.append([])
    try:
        yield _opened[-1]
    finally:
        _opened.pop()


def _reachable_arrays(method: Method) -> Iterator[Tensor]:
    """From the method, its class and its module's variables, but not through other modules."""
    variables = vars(sys.modules[type(method).__module__]).items()
    waiting: list[Any] = [method, *vars(type(method)).values(), *(v for k, v in variables if not k.startswith("__"))]
    visited = {}
    while waiting:
        value = waiting.pop()
        if id(value) in visited or isinstance(value, type | ModuleType):
            continue
        visited[id(value)] = value
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, np.ndarray):
            if value.dtype.kind in "biuf":
                yield torch.from_numpy(np.array(value > 0))
        else:
            waiting += (value.__closure__ or ()) if isinstance(value, FunctionType) else gc.get_referents(value)
