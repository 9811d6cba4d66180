"""Metrics on N x C x H x W tensors, one value an image, and the Frechet distance on features."""

from bench.metrics.extractors import load_extractor
from bench.metrics.frechet import frechet_distance
from bench.metrics.likelihood import log_likelihood
from bench.metrics.pixel_error import mse, psnr
from bench.metrics.ssim import ssim

__all__ = ["frechet_distance", "load_extractor", "log_likelihood", "mse", "psnr", "ssim"]
