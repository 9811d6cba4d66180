"""Named feature extractors for the Frechet distance. One never stands in for another."""

import io
import os
import pickle
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from bench.errors import BadInput, unknown
from bench.metrics.inputs import image_problems

Extractor = Callable[[Tensor], Tensor]

FID_WEIGHTS_VARIABLE = "BENCH_INCEPTION_FID_WEIGHTS"
TV_WEIGHTS_VARIABLE = "BENCH_INCEPTION_TV_WEIGHTS"
TV_REPOSITORY = "timm/inception_v3.tv_in1k"
POOLED_SIDE = 8
OVERSHOOT = 0.05  # Rounding and resampling leave [0, 1] by a little; images in [-1, 1] or [0, 255] by far more.


def load_extractor(name: str, device: torch.device | str = "cpu") -> Extractor:
    """Maps N x (1 or 3) x H x W images in [0, 1] to N x D float32 features on `device`. Loaded once a process."""
    if name not in _BUILDERS:
        raise BadInput(unknown("feature extractor", name, _BUILDERS))
    return _load(name, torch.device(device))


@cache
def _load(name: str, device: torch.device) -> Extractor:
    # Building a network draws its starting weights, which must not shift a seeded run.
    with torch.random.fork_rng(devices=[]):
        network = _BUILDERS[name](device)
    batch_size = 256 if name == "pixels" else 4 if device.type == "cpu" else 125

    @torch.no_grad()
    def extract(images: Tensor) -> Tensor:
        _check_images(images)
        with torch.autocast(device.type, enabled=False):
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


def _pixels(device: torch.device) -> Extractor:
    return lambda images: F.adaptive_avg_pool2d(images, POOLED_SIDE).flatten(1)


def _inception_tv(device: torch.device) -> Extractor:
    from huggingface_hub import hf_hub_download
    from torchvision.models import inception_v3

    network = inception_v3(aux_logits=False, init_weights=False)
    try:
        weights = _read_weights(
            os.environ.get(TV_WEIGHTS_VARIABLE) or hf_hub_download(TV_REPOSITORY, "model.safetensors")
        )
        network.load_state_dict({key: value for key, value in weights.items() if not key.startswith("AuxLogits.")})
    except Exception as error:  # The hub's HTTP client and the readers of weights share no base class.
        source = f"model.safetensors from https://huggingface.co/{TV_REPOSITORY}"
        raise _unavailable("inception-tv", error, source, TV_WEIGHTS_VARIABLE) from error
    network.fc = nn.Identity()
    network.eval().to(device, memory_format=torch.channels_last)

    def features(images: Tensor) -> Tensor:
        signed = (2 * images - 1).contiguous(memory_format=torch.channels_last)
        return network(F.interpolate(signed, size=299, mode="bilinear"))

    return features


def _inception_fid(device: torch.device) -> Extractor:
    from torch_fidelity.feature_extractor_inceptionv3 import URL_INCEPTION_V3, FeatureExtractorInceptionV3

    try:
        if path := os.environ.get(FID_WEIGHTS_VARIABLE):
            weights = _read_weights(path)
        else:
            weights = torch.hub.load_state_dict_from_url(
                URL_INCEPTION_V3, map_location="cpu", check_hash=True, weights_only=True
            )
        # torch-fidelity unpickles whatever it is given, so it gets a copy of the tensors and never the file.
        tensors_only = io.BytesIO()
        torch.save(weights, tensors_only)
        tensors_only.seek(0)
        network = FeatureExtractorInceptionV3("inception-v3-compat", ["2048"], tensors_only)
    except Exception as error:
        raise _unavailable("inception-fid", error, URL_INCEPTION_V3, FID_WEIGHTS_VARIABLE) from error
    network.to(device, memory_format=torch.channels_last)
    return lambda images: network((255 * images).round().to(torch.uint8))[0]


def _read_weights(file: str) -> dict[str, Tensor]:
    path = Path(file).expanduser()
    if path.suffix.lower() == ".safetensors":
        return load_file(path)
    try:
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except (pickle.UnpicklingError, EOFError) as error:
        raise ValueError(f"{path} is not a file of plain tensors") from error


def _unavailable(name: str, error: Exception, source: str, variable: str) -> BadInput:
    cause = str(error).partition("\n")[0].rstrip(".:")
    return BadInput(
        f"The feature extractor {name!r} cannot be loaded: {cause}. "
        f"Download {source} and run `export {variable}=PATH`, or choose the extractor 'pixels', "
        "which needs no download and has a scale of its own."
    )


_BUILDERS: dict[str, Callable[[torch.device], Extractor]] = {
    "inception-fid": _inception_fid,
    "inception-tv": _inception_tv,
    "pixels": _pixels,
}
