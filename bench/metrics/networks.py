"""The extractors' networks. Each maps N x 3 x H x W images in [0, 1] to features."""

import io
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Extractor = Callable[[Tensor], Tensor]
State = dict[str, Tensor]

POOLED_SIDE = 8
RESNET_SIDE = 64
DINO_SIDE, DINO_PATCH, DINO_GRID_OFFSET = 224, 14, 0.1
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def pixels(state: State, device: torch.device) -> Extractor:
    return lambda images: F.adaptive_avg_pool2d(images, POOLED_SIDE).flatten(1)


def inception_tv(state: State, device: torch.device) -> Extractor:
    from torchvision.models import inception_v3

    network = inception_v3(aux_logits=False, init_weights=False)
    _behead(network, {key: value for key, value in state.items() if not key.startswith("AuxLogits.")}, device)

    def features(images: Tensor) -> Tensor:
        signed = (2 * images - 1).contiguous(memory_format=torch.channels_last)
        return network(F.interpolate(signed, size=299, mode="bilinear"))

    return features


def inception_fid(state: State, device: torch.device) -> Extractor:
    from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

    # torch-fidelity unpickles whatever it is given, so it gets a copy of the tensors and never the file.
    tensors_only = io.BytesIO()
    torch.save(state, tensors_only)
    tensors_only.seek(0)
    network = FeatureExtractorInceptionV3("inception-v3-compat", ["2048"], tensors_only)
    network.to(device, memory_format=torch.channels_last)
    return lambda images: network((255 * images).round().to(torch.uint8))[0]


def resnet(state: State, device: torch.device) -> Extractor:
    from torchvision.models import resnet18

    network = resnet18()
    _behead(network, state, device)
    return lambda images: network(_as_imagenet(images, RESNET_SIDE, "bilinear"))


def dinov2(architecture: str, state: State, device: torch.device) -> Extractor:
    """The class token after the last normalisation."""
    from timm import create_model

    network = create_model(architecture, img_size=DINO_SIDE)
    network.load_state_dict(state | {"pos_embed": _resampled_positions(state["pos_embed"])})
    network.eval().to(device)
    return lambda images: network(_as_imagenet(images, DINO_SIDE, "bicubic"))


def _resampled_positions(positions: Tensor) -> Tensor:
    """From the training grid to ours, as the authors' code does it. timm would antialias, and give other features."""
    side = math.isqrt(positions.shape[1] - 1)
    grid = positions[:, 1:].float().unflatten(1, (side, side)).permute(0, 3, 1, 2)
    grid = F.interpolate(grid, scale_factor=(DINO_SIDE // DINO_PATCH + DINO_GRID_OFFSET) / side, mode="bicubic")
    return torch.cat([positions[:, :1], grid.flatten(2).mT], 1)


def _behead(classifier: Any, state: State, device: torch.device) -> None:
    classifier.load_state_dict(state)
    classifier.fc = nn.Identity()
    classifier.eval().to(device, memory_format=torch.channels_last)


def _as_imagenet(images: Tensor, side: int, mode: str) -> Tensor:
    """With `antialias`, torch resizes as Pillow does."""
    images = images.contiguous(memory_format=torch.channels_last)
    resized = F.interpolate(images, size=side, mode=mode, antialias=True).clamp_(0, 1)
    mean, std = (images.new_tensor(values).view(3, 1, 1) for values in (IMAGENET_MEAN, IMAGENET_STD))
    return resized.sub_(mean).div_(std)
