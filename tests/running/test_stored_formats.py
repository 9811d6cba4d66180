"""Files that a release wrote. They are never regenerated: every later release must open them."""

from pathlib import Path

import pytest
import torch

import bench
from bench.records import read_record


def test_a_record_and_model_of_format_1_open_and_agree():
    folder = Path(__file__).parent / "format-1"
    record, model = read_record(folder), bench.load_model(folder)
    assert [decision.plan["action"] for decision in record.decisions] == ["basic", "specific"]
    assert sum(parameter.numel() for parameter in model.parameters()) == record.final("parameters", "all")
    x = torch.zeros(1, 1, 32, 32)
    x[..., 1:12] = 1
    error = bench.metrics.mse(model.components()[0].reconstruct(x).detach(), x).item()
    assert error == pytest.approx(record.final("mse", "left"), rel=0.15)
