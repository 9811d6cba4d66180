"""Metrics on N x C x H x W tensors, one value an image, and scores of sets of samples on their features."""

from bench.metrics.comparison import Comparison, Reference, kernel_distance, neighbour_scores
from bench.metrics.copies import copied
from bench.metrics.extractors import load_extractor, uses_usual_weights, weights_digest
from bench.metrics.frechet import frechet_distance
from bench.metrics.likelihood import log_likelihood
from bench.metrics.pixel_error import mse, psnr
from bench.metrics.ssim import ssim

__all__ = [
    "Comparison",
    "Reference",
    "copied",
    "frechet_distance",
    "kernel_distance",
    "load_extractor",
    "log_likelihood",
    "mse",
    "neighbour_scores",
    "psnr",
    "ssim",
    "uses_usual_weights",
    "weights_digest",
]
