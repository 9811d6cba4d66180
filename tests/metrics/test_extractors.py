import hashlib
import shutil
from typing import get_args

import numpy as np
import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from PIL import Image
from safetensors.torch import load_file, save_file
from torch_fidelity import feature_extractor_inceptionv3 as fidelity
from torchvision.models import resnet18
from torchvision.transforms.functional import normalize

from bench.errors import BadInput
from bench.metrics import extractors, load_extractor, uses_usual_weights, weights_digest
from bench.spec.extractors import ExtractorName

VARIABLES = {"inception-fid": "BENCH_INCEPTION_FID_WEIGHTS", "resnet-64": "BENCH_RESNET_64_WEIGHTS"}


@pytest.fixture(autouse=True)
def fresh_cache(monkeypatch):
    for recipe in extractors.RECIPES.values():
        if recipe.weights:
            monkeypatch.delenv(recipe.weights.variable, raising=False)
    extractors._load.cache_clear()
    yield
    extractors._load.cache_clear()


def images(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def test_pixels_are_area_means():
    x = images(300, 3, 32, 32)
    expected = x.view(300, 3, 8, 4, 8, 4).mean((3, 5)).flatten(1)
    torch.testing.assert_close(load_extractor("pixels")(x.double()), expected)
    assert load_extractor("pixels", "cpu") is load_extractor("pixels", torch.device("cpu"))


def test_grey_counts_as_three_equal_channels():
    x, extract = images(2, 1, 28, 28), load_extractor("pixels")
    torch.testing.assert_close(extract(x), extract(x.repeat(1, 3, 1, 1)))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (2 * images(2, 3, 8, 8) - 1, "Rescale"),
        (255 * images(2, 3, 8, 8), "Rescale"),
        (torch.full((2, 3, 8, 8), torch.nan), "nan"),
        (images(2, 4, 8, 8), "1 or 3 channels"),
        (images(0, 3, 8, 8), "one or more"),
        (images(2, 3, 8, 8).byte(), "floating-point"),
    ],
)
def test_bad_images_are_refused(x, message):
    with pytest.raises(BadInput, match=message):
        load_extractor("pixels")(x)


def test_an_unknown_name_gets_a_hint():
    with pytest.raises(BadInput, match="Did you mean 'inception-tv'"):
        load_extractor("inception_tv")


def test_inception_fid_is_torch_fidelitys_network_on_a_local_file(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(fidelity, "load_state_dict_from_url", lambda *_, **__: {})
        patch.setattr(fidelity.FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        network = fidelity.FeatureExtractorInceptionV3("oracle", ["2048"])
    for weight in network.parameters():
        if weight.ndim == 4:
            weight *= 6**0.5  # Keeps the signal alive through an untrained network.
    torch.save(network.state_dict(), tmp_path / "weights.pth")
    monkeypatch.setenv(VARIABLES["inception-fid"], str(tmp_path / "weights.pth"))
    pixels = (256 * images(1, 3, 32, 32)).byte()
    pixels[..., :16] = 255
    overshooting = torch.where(pixels == 255, 1.01, pixels / 255)

    state = torch.get_rng_state()
    found = load_extractor("inception-fid")(overshooting)

    assert torch.equal(torch.get_rng_state(), state)
    expected = network(pixels)[0]
    assert (found - expected).norm() < 1e-4 * expected.norm()


def cached_weights(name):
    weights = extractors.RECIPES[name].weights
    path = try_to_load_from_cache(weights.source, "model.safetensors", revision=weights.revision)
    if not isinstance(path, str):
        pytest.skip(f"needs the weights: hf download {weights.source} model.safetensors --revision {weights.revision}")
    return path


@pytest.mark.parametrize(("name", "width"), [("inception-tv", 2048), ("dinov2-small", 384), ("resnet-64", 512)])
def test_cached_weights_load_without_the_network(name, width, monkeypatch):
    cached_weights(name)
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("A connection was opened."))
    x, state = images(2, 1, 28, 28), torch.get_rng_state()
    extract = load_extractor(name)
    with torch.autocast("cpu", torch.bfloat16):
        both = extract(x)
    assert torch.equal(torch.get_rng_state(), state)
    assert (both.shape, both.dtype) == ((2, width), torch.float32)
    torch.testing.assert_close(both[1:], extract(x[1:]), atol=1e-4, rtol=1e-4)


def test_the_names_that_settings_accept_are_the_extractors():
    assert get_args(ExtractorName) == tuple(extractors.RECIPES)


def test_inception_fid_is_pinned_to_torch_fidelitys_file():
    assert extractors.RECIPES["inception-fid"].weights.url == fidelity.URL_INCEPTION_V3
    assert fidelity.URL_INCEPTION_V3.endswith(f"-{weights_digest('inception-fid')}.pth")


def random_resnet(path, seed):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        network = resnet18().eval()
    save_file(network.state_dict(), path)
    network.fc = torch.nn.Identity()
    return network


def test_resnet_is_torchvisions_on_pillows_resize_and_follows_its_file(tmp_path, monkeypatch):
    path, x = tmp_path / "weights.safetensors", images(3, 1, 90, 28)
    resized = np.stack([Image.fromarray(image[0].numpy()).resize((64, 64), Image.Resampling.BILINEAR) for image in x])
    prepared = normalize(
        torch.tensor(resized)[:, None].repeat(1, 3, 1, 1), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    )
    monkeypatch.setenv(VARIABLES["resnet-64"], str(path))
    for seed in (0, 1):
        network = random_resnet(path, seed)
        torch.testing.assert_close(load_extractor("resnet-64")(x), network(prepared), atol=1e-4, rtol=1e-4)
        assert weights_digest("resnet-64") == hashlib.sha256(path.read_bytes()).hexdigest()[:8]
        assert not uses_usual_weights("resnet-64")


def test_dinov2_is_timms_class_token_with_the_authors_position_grid():
    state = load_file(cached_weights("dinov2-small"))
    from timm import create_model

    grid = state["pos_embed"][0, 1:].T.reshape(1, 384, 37, 37)
    grid = torch.nn.functional.interpolate(grid, scale_factor=16.1 / 37, mode="bicubic")
    state["pos_embed"] = torch.cat([state["pos_embed"][0, :1], grid.reshape(384, 256).T])[None]
    network = create_model("vit_small_patch14_dinov2", img_size=224).eval()
    network.load_state_dict(state)
    x = images(1, 1, 32, 32)
    resized = torch.tensor(np.array(Image.fromarray(x[0, 0].numpy()).resize((224, 224), Image.Resampling.BICUBIC)))
    prepared = normalize(resized.clamp(0, 1).repeat(1, 3, 1, 1), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    expected = network.forward_features(prepared)[:, 0]
    torch.testing.assert_close(load_extractor("dinov2-small")(x), expected, atol=1e-3, rtol=1e-3)


def test_a_local_copy_of_the_pinned_file_is_the_usual_weights(tmp_path, monkeypatch):
    pinned = weights_digest("resnet-64")
    monkeypatch.setenv(VARIABLES["resnet-64"], str(shutil.copy(cached_weights("resnet-64"), tmp_path)))
    assert weights_digest("resnet-64") == pinned
    assert uses_usual_weights("resnet-64")


def test_digests_need_no_download(monkeypatch):
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("A connection was opened."))
    digests = {name: weights_digest(name) for name in extractors.RECIPES}
    assert digests.pop("pixels") == ""
    assert len(set(digests.values())) == 5 and all(digests.values())
    assert all(map(uses_usual_weights, extractors.RECIPES))


def test_a_cached_file_with_another_checksum_is_refused(tmp_path, monkeypatch):
    path = tmp_path / "model.safetensors"
    random_resnet(path, 0)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: str(path))
    with pytest.raises(BadInput, match="pinned checksum"):
        load_extractor("resnet-64")


class NotATensor:
    pass


@pytest.mark.parametrize("name", VARIABLES)
@pytest.mark.parametrize("content", [None, b"<html>quota</html>", {"other": torch.ones(1)}, {"w": NotATensor()}])
def test_unusable_weights_name_the_remedy(name, content, tmp_path, monkeypatch):
    path = tmp_path / "weights.pth"
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content:
        torch.save(content, path)
    monkeypatch.setenv(VARIABLES[name], str(path))
    with pytest.raises(BadInput, match=f"export {VARIABLES[name]}=") as refusal:
        load_extractor(name)
    if isinstance(content, dict) and "w" in content:
        assert "not a file of plain tensors" in str(refusal.value)


@pytest.mark.parametrize("name", VARIABLES)
def test_a_failed_download_names_the_remedy(name, monkeypatch):
    def offline(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    monkeypatch.setattr("torch.hub.load_state_dict_from_url", offline)
    with pytest.raises(BadInput, match=r"no route.*Download"):
        load_extractor(name)
