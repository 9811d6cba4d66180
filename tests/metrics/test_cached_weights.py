import hashlib
import socket

import pytest
import torch
from safetensors.torch import save

from bench.metrics.weights import HUB_FILE, Weights


def test_cached_weights_load_behind_a_refusing_proxy(tmp_path, monkeypatch):
    content, revision = save({"bias": torch.arange(3.0)}), "a" * 40
    snapshot = tmp_path / "models--made--up/snapshots" / revision
    snapshot.mkdir(parents=True)
    (snapshot / HUB_FILE).write_bytes(content)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("The hub was asked."))
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{refusing.getsockname()[1]}")
        weights = Weights("made-up", hashlib.sha256(content).hexdigest()[:8], "made/up", revision)
        assert weights.read()["bias"].tolist() == [0, 1, 2]
