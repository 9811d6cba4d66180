"""What the bounds need of a method."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import nn

from bench.bounds.losses import loss_of
from bench.data import Images
from bench.method import Component, Method
from bench.training.feed import TaskImages
from bench.training.seeds import random_state_kept

TRIAL_IMAGES = 8


def components_of(method: Method) -> Sequence[Component] | None:
    """None where the model is not scored as a mixture of densities."""
    if method.world.classes or type(method).components is Method.components:
        return None
    return method.components()


def can_answer(method: Method) -> bool:
    """A mixture that grows inside a task may have no component yet."""
    components = components_of(method)
    return components is None or len(components) > 0


def learning_components(method: Method) -> set[int]:
    """Those that this task's phases change. A model that does not show its parts is one component."""
    components = components_of(method) or []
    stepped = {parameter for phase in method.phases() for parameter in phase.parameters}
    frozen = {
        index
        for index, component in enumerate(components)
        if isinstance(component, nn.Module) and stepped.isdisjoint(component.parameters())
    }
    return set(range(len(components))) - frozen or set(range(max(1, len(components))))


def refusal(build: Callable[[], Method]) -> str | None:
    """Grows the method for a first task of noise, and asks it to reconstruct or classify."""
    device = torch.device("cpu")
    with random_state_kept(device), torch.no_grad():
        try:
            method = build().eval()
            world = method.world
            pixels = np.random.default_rng(0).integers(0, 256, (TRIAL_IMAGES, *world.shape), dtype=np.uint8)
            task = TaskImages(
                Images(pixels, np.zeros(TRIAL_IMAGES, np.int64) if world.classes else None), world, device
            )
            method.grow(method.plan(task))
            if can_answer(method):
                loss_of(world).of_method(method, task.take(2).images)
        except NotImplementedError as error:
            return f"the bounds need a model that reconstructs or classifies, and {str(error).removesuffix('.')}"
        except Exception:
            # Any other fault is the run's to report, with its traceback; it may also come of the made-up task.
            return None
    return None
