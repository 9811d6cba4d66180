"""When a task counts as new, for DEGM and LIMix (`degm`) and for D-TS (`kfd`, `nll`). docs/methods.md derives them."""

from bench.method import World

BINARY = {"degm": 100.0, "nll": 120.0, "kfd": 7.0}
QUICK = {"degm": 80.0, "nll": 80.0, "kfd": 6.0}
SMOKE = {"degm": 40.0, "nll": 320.0, "kfd": 15.0}


def usual_threshold(score: str, given: float | None, world: World, budget: str, extractor: str) -> dict[str, float]:
    """For `Method.expansion_thresholds`. The papers' values suit their networks, budget and extractor alone."""
    if given is not None:
        return {}
    reduced = (BINARY if world.binary else SMOKE if budget == "smoke" else QUICK)[score]
    published = {"degm": {28: 40.0, 32: 400.0}.get(world.size, 600.0), "kfd": 150.0, "nll": 50.0} | world.thresholds
    if score == "kfd":
        return {score: reduced if extractor == "pixels" else published[score]}
    # A gap between Gaussian log-likelihoods grows with the pixels and their range, and falls with the variance.
    low, high = world.pixel_range
    scale = 1 if world.binary else world.size**2 * world.channels / 3072 * (high - low) ** 2 * 0.5 / world.variance
    return {score: published[score] if budget == "paper" else scale * reduced}
