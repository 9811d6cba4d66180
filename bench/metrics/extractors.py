"""Named feature extractors for the sample scores. One never stands in for another."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor

from bench.errors import BadInput, unknown
from bench.metrics import networks
from bench.metrics.inputs import image_problems
from bench.metrics.networks import Extractor, State
from bench.metrics.weights import Weights
from bench.precision import cuda_math

OVERSHOOT = 0.05  # Rounding and resampling leave [0, 1] by a little; images in [-1, 1] or [0, 255] by far more.
FID_URL = "https://github.com/toshas/torch-fidelity/releases/download/v0.2.0/weights-inception-2015-12-05-6726825d.pth"


@dataclass(frozen=True)
class Recipe:
    build: Callable[[State, torch.device], Extractor]
    weights: Weights | None
    cpu_batch: int = 4
    gpu_batch: int = 125


RECIPES = {
    "inception-fid": Recipe(networks.inception_fid, Weights("inception-fid", "6726825d", FID_URL)),
    "inception-tv": Recipe(
        networks.inception_tv,
        Weights("inception-tv", "9c452c63", "timm/inception_v3.tv_in1k", "393d84cc85c467d8fbc0dc81a65c04e87a32572c"),
    ),
    "dinov2": Recipe(
        partial(networks.dinov2, "vit_large_patch14_dinov2"),
        Weights(
            "dinov2", "0424a5d1", "timm/vit_large_patch14_dinov2.lvd142m", "4741e1cafbf45415e77074bb0cb42dba76c8684a"
        ),
    ),
    "dinov2-small": Recipe(
        partial(networks.dinov2, "vit_small_patch14_dinov2"),
        Weights(
            "dinov2-small",
            "04d27f34",
            "timm/vit_small_patch14_dinov2.lvd142m",
            "4610ca143709d58a633b6397a74412c2c3842454",
        ),
    ),
    "resnet-64": Recipe(
        networks.resnet,
        Weights("resnet-64", "694f673d", "timm/resnet18.tv_in1k", "bbd144b3e5565108aad885f145491d11bc6ce807"),
        cpu_batch=64,
        gpu_batch=500,
    ),
    "pixels": Recipe(networks.pixels, None, cpu_batch=256, gpu_batch=256),
}


def load_extractor(name: str, device: torch.device | str = "cpu") -> Extractor:
    """Maps N x (1 or 3) x H x W images in [0, 1] to N x D float32 features on `device`. Loaded once a process."""
    return _load(name, torch.device(device), weights_digest(name))


def weights_digest(name: str) -> str:
    """The start of the SHA-256 of the file that `load_extractor` would use now, or "" if it uses none."""
    weights = _recipe(name).weights
    return weights.digest() if weights else ""


def uses_usual_weights(name: str) -> bool:
    """False when an environment variable names another file than the pinned one or a copy of it."""
    weights = _recipe(name).weights
    return weights is None or weights.digest() == weights.pinned_digest


def _recipe(name: str) -> Recipe:
    if name not in RECIPES:
        raise BadInput(unknown("feature extractor", name, RECIPES))
    return RECIPES[name]


@cache
def _load(name: str, device: torch.device, digest: str) -> Extractor:
    """`digest` is only part of the cache's key."""
    recipe = RECIPES[name]
    if recipe.weights is None:
        network = recipe.build({}, device)
    else:
        # Building a network draws its starting weights, which must not shift a seeded run.
        with torch.random.fork_rng(devices=[]), recipe.weights.explaining_failure():
            network = recipe.build(recipe.weights.read(), device)
    return in_batches(network, recipe, device)


def in_batches(network: Extractor, recipe: Recipe, device: torch.device) -> Extractor:
    batch_size = recipe.cpu_batch if device.type == "cpu" else recipe.gpu_batch

    @torch.no_grad()
    def extract(images: Tensor) -> Tensor:
        _check_images(images)
        without_tf32 = cuda_math("float32") if device.type == "cuda" else nullcontext()
        with torch.autocast(device.type, enabled=False), without_tf32:
            batches = (batch.to(device, torch.float32).clamp(0, 1) for batch in images.split(batch_size))
            return torch.cat([network(batch.expand(-1, 3, -1, -1)) for batch in batches])

    return extract


def _check_images(images: Tensor) -> None:
    if problems := image_problems("images", images):
        raise BadInput(*problems)
    if images.shape[1] not in (1, 3) or not len(images):
        raise BadInput(f"An extractor needs one or more images of 1 or 3 channels, not shape {tuple(images.shape)}.")
    low, high = (float(end) for end in torch.aminmax(images))
    if not (low >= -OVERSHOOT and high <= 1 + OVERSHOOT):
        raise BadInput(f"An extractor needs pixels in [0, 1], and these span [{low:.3g}, {high:.3g}]. Rescale them.")
