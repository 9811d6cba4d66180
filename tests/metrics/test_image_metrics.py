import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage.metrics import mean_squared_error, peak_signal_noise_ratio, structural_similarity

from bench.errors import BadInput
from bench.metrics import mse, psnr, ssim

METRICS = [mse, psnr, ssim]


def noisy_pair(*shape, noise=0.1, seed=0):
    generator = torch.Generator().manual_seed(seed)
    x = torch.rand(shape, generator=generator)
    return x, (x + noise * torch.randn(shape, generator=generator)).clamp(0, 1)


def oracle(function, x, y, **options):
    return np.array([function(a, b, **options) for a, b in zip(x.double().numpy(), y.double().numpy(), strict=True)])


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(1, 4), st.integers(7, 70), st.integers(7, 70), st.sampled_from([0.01, 0.1, 1.0]), st.booleans())
def test_metrics_match_scikit_image(channels, height, width, noise, signed):
    x, y = noisy_pair(3, channels, height, width, noise=noise)
    x, y, span = (2 * x - 1, 2 * y - 1, 2.0) if signed else (x, y, 1.0)
    expected = oracle(structural_similarity, x, y, data_range=span, channel_axis=0)
    np.testing.assert_allclose(ssim(x, y, span), expected, atol=1e-5)
    np.testing.assert_allclose(psnr(x, y, span), oracle(peak_signal_noise_ratio, x, y, data_range=span), atol=1e-4)
    np.testing.assert_allclose(mse(x, y), oracle(mean_squared_error, x, y), rtol=1e-5)


def test_ssim_of_flat_images_where_variances_cancel():
    levels = torch.cartesian_prod(torch.linspace(0, 1, 52), torch.linspace(0, 1, 52))
    x, y = (level.view(-1, 1, 1, 1).expand(-1, 1, 7, 7) for level in levels.T)
    a, b = levels.double().T
    np.testing.assert_allclose(ssim(x, y), (2 * a * b + 1e-4) / (a**2 + b**2 + 1e-4), atol=1e-4)


def test_ssim_of_an_image_larger_than_a_block():
    x, y = noisy_pair(2, 1, 400, 700)
    np.testing.assert_allclose(ssim(x, y), oracle(structural_similarity, x, y, data_range=1, channel_axis=0), atol=1e-5)


def test_psnr_never_guesses_its_peak_and_is_capped():
    target = torch.full((1, 3, 8, 8), 0.5)
    assert psnr(target, target + 0.1).item() == pytest.approx(20, abs=1e-4)
    assert psnr(target, target).item() == 100


def test_a_pixel_past_the_range_does_not_wrap():
    white = torch.ones(1, 1, 8, 8)
    assert psnr(white, 1.01 * white).item() == pytest.approx(40, abs=1e-3)
    assert ssim(white, 1.01 * white).item() > 0.999


@pytest.mark.parametrize("metric", [psnr, ssim])
def test_each_image_may_have_its_own_range(metric):
    x, y = noisy_pair(3, 3, 9, 9)
    ranges = [0.5, 1.0, 2.0]
    alone = [metric(x[[i]], y[[i]], span) for i, span in enumerate(ranges)]
    torch.testing.assert_close(metric(x, y, torch.tensor(ranges)), torch.cat(alone))


@pytest.mark.parametrize("metric", METRICS)
def test_scores_ignore_neighbours_layout_and_autocast(metric):
    x, y = noisy_pair(301, 3, 32, 32)
    before = x.clone()
    scores = metric(x, y)
    assert torch.equal(x, before)
    torch.testing.assert_close(scores[-1:], metric(x[-1:], y[-1:]))
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(metric(x.to(memory_format=torch.channels_last).requires_grad_(), y), scores)
    torch.testing.assert_close(metric(x.bfloat16(), y), metric(x.bfloat16().float(), y))
    assert metric(x[:0], y[:0]).shape == (0,)


@pytest.mark.parametrize("metric", METRICS)
def test_memory_is_flat_in_the_number_of_images(metric):
    def largest_allocation(count):
        x = torch.zeros(1, 1, 128, 128).expand(count, -1, -1, -1)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
            metric(x, x)
        return max(event.self_cpu_memory_usage for event in profile.events())

    count = 8 * torch.get_num_threads()
    assert 0 < largest_allocation(8 * count) <= largest_allocation(count)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda y: y.numpy(), "must be a tensor"),
        (lambda y: y[0], "N x C x H x W"),
        (lambda y: y[:1], "same shape"),
        (lambda y: y.byte(), "floating-point"),
        (lambda y: y.to("meta"), "same device"),
        (lambda y: y.index_fill(0, torch.tensor(1), torch.nan), "Image 1 .* NaN"),
        (lambda y: y.index_fill(0, torch.tensor(1), torch.inf), "Image 1 .* infinite"),
    ],
)
def test_bad_images_are_refused(metric, spoil, message):
    x, y = noisy_pair(2, 1, 8, 8)
    with pytest.raises(BadInput, match=message):
        metric(x, spoil(y))


@pytest.mark.parametrize("metric", [psnr, ssim])
@pytest.mark.parametrize("data_range", [0, -1, float("nan"), torch.ones(3), torch.ones(2, 1), torch.tensor([1, 0])])
def test_bad_ranges_are_refused(metric, data_range):
    with pytest.raises(BadInput, match="data_range"):
        metric(*noisy_pair(2, 1, 8, 8), data_range)


def test_ssim_refuses_images_smaller_than_its_window():
    with pytest.raises(BadInput, match="at least 7 x 7"):
        ssim(*noisy_pair(1, 1, 6, 30))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("metric", METRICS)
def test_gpu_matches_cpu(metric):
    x, y = noisy_pair(50, 3, 32, 32)
    torch.testing.assert_close(metric(x.cuda(), y.cuda()).cpu(), metric(x, y))
