"""Which code made a record."""

import json
import platform
import subprocess
from functools import cache
from importlib import metadata

from bench import ROOT


@cache
def commit() -> str | None:
    """Of a checkout, marked `-dirty` if files differ from it, or of an install from a git URL."""
    if not (ROOT / ".git").exists():
        origins = (dist.read_text("direct_url.json") for dist in metadata.distributions(name="lifelong-bench"))
        return json.loads(next(origins, None) or "{}").get("vcs_info", {}).get("commit_id")
    try:
        words = ["git", "-C", str(ROOT), "describe", "--always", "--dirty", "--abbrev=12"]
        return subprocess.run(words, capture_output=True, text=True, check=False).stdout.strip() or None
    except FileNotFoundError:
        return None


@cache
def versions() -> dict[str, str]:
    found = {
        name: dist.version
        for name in ("lifelong-bench", "torch", "numpy")
        for dist in metadata.distributions(name=name)
    }
    return {"python": platform.python_version(), **found}
