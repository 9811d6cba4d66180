"""A benchmark for lifelong generative learning."""

from importlib import import_module
from pathlib import Path
from typing import Any

# A wheel holds methods/, baselines/ and sequences/ inside the package; a checkout keeps them beside it.
ROOT = Path(__file__).parent
if not (ROOT / "methods").is_dir():
    ROOT = ROOT.parent
    __path__.append(str(ROOT))

# Imported on first use, so that commands which only read records never load torch.
_HOMES = {
    "run": "bench.api",
    "score": "bench.running.outside",
    "load_model": "bench.running.saved",
    "load_results": "bench.reporting.export",
    "table": "bench.reporting.interactive",
    "figures": "bench.reporting.interactive",
    "BadInput": "bench.errors",
}
__all__ = [*_HOMES, "metrics"]


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return import_module("bench.metrics")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'bench' has no attribute {name!r}")
