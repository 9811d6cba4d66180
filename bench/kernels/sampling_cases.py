"""Drawing the flow's samples and extracting features, beside the same networks in plain PyTorch."""

from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bench.kernels import plain
from bench.kernels.case import Case, Contest, Side, relative_difference
from bench.kernels.step_cases import started_flow
from bench.method import World
from bench.metrics import networks
from bench.metrics.extractors import RECIPES, in_batches
from bench.precision import evaluation_precision
from bench.training.seeds import reseed
from bench.training.stepper import Engine


def flow_samples(count: int, engine: Engine) -> Contest:
    device = engine.device
    reseed(0, device)
    flow: Any = started_flow(World(size=32, channels=3, binary=False, width=1 / 8)).to(device)
    network = deepcopy(flow.backbone.network).to(memory_format=torch.contiguous_format)

    def seeded(draw: Any) -> Tensor:
        reseed(0, device)
        return draw(count)

    reference = partial(plain.flow_samples, network, flow.world.shape, flow.backbone.settings.sampling_steps)
    return Contest(
        work=f"{count} samples of 3 x 32 x 32, width 0.125",
        reference=Side(partial(seeded, reference)),
        fast={evaluation_precision("auto", device): Side(partial(seeded, flow.sample), tolerance=0.02)},
        difference=relative_difference,
    )


def features(count: int, engine: Engine) -> Contest:
    """With random weights, which cost the same and need no download."""
    from torchvision.models import resnet18
    from torchvision.transforms.functional import normalize

    device = engine.device
    reseed(0, device)
    network, images = resnet18().eval().to(device), torch.rand(count, 3, 32, 32, device=device)
    recipe = RECIPES["resnet-64"]
    extract = in_batches(recipe.build(network.state_dict(), device), recipe, device)
    network.fc = nn.Identity()

    @torch.no_grad()
    def reference() -> Tensor:
        resized = F.interpolate(images, networks.RESNET_SIDE, mode="bilinear")
        scaled = normalize(resized, [*networks.IMAGENET_MEAN], [*networks.IMAGENET_STD])
        return torch.cat([network(batch) for batch in scaled.split(64)])

    return Contest(
        work=f"resnet-64 on {count} images",
        reference=Side(reference),
        fast={"float32": Side(partial(extract, images), tolerance=1e-2 if device.type == "cuda" else 1e-4)},
        difference=relative_difference,
    )


CASES = [
    Case("sample-flow", "small", "eager float32", partial(flow_samples, 8)),
    Case("sample-flow", "large", "eager float32", partial(flow_samples, 100)),
    Case("features", "small", "torchvision, in batches of 64", partial(features, 16)),
    Case("features", "large", "torchvision, in batches of 64", partial(features, 256)),
]
