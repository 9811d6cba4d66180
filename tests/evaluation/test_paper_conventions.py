"""The `paper_*` scores decide most published cells. They are held here against NumPy and scikit-image."""

import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import bench

# Its sampled reconstruction is a known function of the image, and differs from its mean one.
KNOWN = """
from bench.method import OneVae

class Known(OneVae):
    name = "known"

    def reconstruct(self, x, sampled=False, chosen=None):
        unit = self.pixels.to_unit(x)
        copy = 0.1 + 0.5 * unit + 0.2 * unit.roll(1, -1) if sampled else 0.9 * unit
        return self.pixels.low + (self.pixels.high - self.pixels.low) * copy

    def rate(self, x, chosen=None):
        return x.new_full((len(x),), 5.55 * x[0].numel())  # A byte a value.
"""
RANGES = {"narrow": (0, 1), "wide": (-1, 1)}


def expected(stored, low, high):
    unit = stored / 255
    targets, copies = (low + (high - low) * x for x in (unit, 0.1 + 0.5 * unit + 0.2 * np.roll(unit, 1, 2)))
    rows = [
        {
            "paper_mse": ((target - copy) ** 2).sum(),
            "paper_psnr": peak_signal_noise_ratio(target, copy, data_range=np.ptp(copy)),
            "paper_psnr_target": peak_signal_noise_ratio(target, copy, data_range=np.ptp(target)),
            "paper_ssim": structural_similarity(target, copy, data_range=2, channel_axis=2),
            "mse": ((0.1 * plain) ** 2).mean(),
            "psnr": peak_signal_noise_ratio(plain, 0.9 * plain, data_range=1),
            "ssim": structural_similarity(plain, 0.9 * plain, data_range=1, channel_axis=2),
        }
        for target, copy, plain in zip(targets, copies, unit, strict=True)
    ]
    return {metric: np.mean([row[metric] for row in rows]) for metric in rows[0]}


@pytest.mark.parametrize("trained_in", RANGES.values())
def test_each_task_is_scored_in_its_published_range_whatever_the_model_sees(trained_in, tmp_path):
    rng, tests = np.random.default_rng(0), {}
    text = f"size = 32\nchannels = 3\npixel_range = {list(trained_in)}\n"
    for (name, span), count in zip(RANGES.items(), (7, 130), strict=True):
        contrast = rng.uniform(0.3, 1, (count + 8, 1, 1, 1))
        images = (20 + contrast * rng.integers(0, 230, (count + 8, 32, 32, 3))).astype(np.uint8)
        tests[name] = images[8:]
        np.savez(tmp_path / name, train_images=images[:8], test_images=tests[name])
        text += f'[[tasks]]\nname = "{name}"\npath = "{name}.npz"\npaper_range = {list(span)}\n'
    (tmp_path / "two.toml").write_text(text)
    (tmp_path / "known.py").write_text(KNOWN)
    options = {"budget": "smoke", "device": "cpu", "data_dir": tmp_path / "data", "set": {"test_limit": None}}
    (record,) = bench.run(tmp_path / "two.toml", tmp_path / "known.py", out=tmp_path / "runs", **options)
    wanted = {name: expected(tests[name], *span) for name, span in RANGES.items()}
    for metric in wanted["narrow"]:
        values = [wanted[name][metric] for name in RANGES]
        found = [record.final(metric, name) for name in (*RANGES, "mean")]
        assert found == pytest.approx([*values, np.mean(values)], rel=1e-4), metric
