"""Which way each metric is better, and how its values are printed."""

from typing import Literal, NamedTuple

Direction = Literal[1, -1, 0]
HIGHER: Direction = 1
LOWER: Direction = -1
UNRANKED: Direction = 0


class Quantity(NamedTuple):
    direction: Direction = UNRANKED
    spec: str = ".4g"
    unit: str = ""


QUANTITIES = {
    "ll": Quantity(HIGHER, ".2f", "nats"),
    "ll_task": Quantity(HIGHER, ".2f", "nats"),
    "accuracy": Quantity(HIGHER, ".2f", "%"),
    "mse": Quantity(LOWER, ".5f"),
    "psnr": Quantity(HIGHER, ".2f", "dB"),
    "ssim": Quantity(HIGHER, ".3f"),
    "rate": Quantity(UNRANKED, ".1f", "nats"),
    "paper_mse": Quantity(LOWER, ".2f"),
    "paper_psnr": Quantity(HIGHER, ".2f", "dB"),
    "paper_psnr_target": Quantity(HIGHER, ".2f", "dB"),
    "paper_ssim": Quantity(HIGHER, ".3f"),
    "fid": Quantity(LOWER, ".1f"),
    "interpolation_mse": Quantity(LOWER, ".2f"),
    "forgetting": Quantity(LOWER),
    "components": Quantity(LOWER, ".3g"),
    "parameters": Quantity(LOWER, ",.0f"),
    "student_parameters": Quantity(LOWER, ",.0f"),
    "stored_bytes": Quantity(LOWER, ",.0f"),
    "steps": Quantity(LOWER, ",.0f"),
    "train_seconds": Quantity(LOWER, ",.1f"),
    "eval_seconds": Quantity(LOWER, ",.1f"),
}

HEADLINES = ("accuracy", "mse", "ll")
"""The first of these that a run has orders its table."""

QUALITY = ("accuracy", "mse", "psnr", "ssim", "rate", "ll", "ll_task", "fid", "interpolation_mse", "forgetting")
COSTS = ("components", "parameters", "stored_bytes", "steps", "train_seconds")


def quantity(metric: str) -> Quantity:
    return QUANTITIES.get(metric, Quantity())


def arrow(direction: Direction) -> str:
    return {HIGHER: " ↑", LOWER: " ↓", UNRANKED: ""}[direction]


def axis_label(metric: str) -> str:
    direction, _, unit = quantity(metric)
    return metric + (f" ({unit})" if unit else "") + arrow(direction)
