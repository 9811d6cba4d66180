import pytest
import torch
import toy_tasks

from bench.evaluation.remembering import RememberingEstimator
from bench.evaluation.scorers.forgetting import losses
from bench.method import Networks, Vae, World
from bench.metrics.likelihood import Estimator
from bench.running import registry


def test_a_task_that_was_just_learned_again_is_left_out():
    rows = {1: {"a": -10, "b": -90}, 2: {"a": -30, "b": -12}, 3: {"a": -40, "b": -20}, 4: {"a": -9, "b": -32}}
    assert losses("abca", {t: row | {"c": -5 * t} for t, row in rows.items()}, "ll") == {"b": 20, "c": 5, "mean": 12.5}
    assert losses("aa", rows, "ll") == {}


def test_an_earlier_repeat_counts_once_and_an_error_rises():
    rows = {1: {"a": 3, "b": 9}, 2: {"a": 5, "b": 2}, 3: {"a": 1, "b": 4}, 4: {"a": 2, "b": 7}}
    assert losses("abac", rows, "mse") == {"a": 1, "b": 5, "mean": 3}


def test_a_frozen_node_keeps_its_score(tmp_path):
    sequence = toy_tasks.write_sequence(tmp_path, 28)
    (record,) = toy_tasks.run(sequence, "degm-2", tmp_path, {"epochs": 20})
    first, *later = (row["left"] for row in record.matrix.rows.values())
    # All that it loses is its share of the mixture.
    assert later == pytest.approx([first - 0.693147, first - 1.098612], abs=1e-3)


def test_only_a_changed_component_is_scored_again(monkeypatch):
    class Warmed(Vae):
        def decode(self, z):
            return super().decode(z) + outside[0]

    outside, scored, score = [0.0], [], Estimator._in_blocks
    monkeypatch.setattr(Estimator, "_in_blocks", lambda self, *given: (scored.append(given), score(self, *given))[1])
    networks, x, memory = Networks(World(size=2, latent=2, hidden=3)), torch.ones(3, 1, 2, 2), {}
    parts = [Vae(networks), Vae(networks), Warmed(networks)]

    def scored_afresh():
        estimator, arguments = RememberingEstimator(), (parts, torch.zeros(3), x, torch.arange(3), 7)
        estimator.recognise(parts, x, memory)
        scored.clear()
        found, afresh = estimator.mixture(*arguments), [parts.index(given[0]) for given in scored]
        assert found.equal(Estimator().mixture(*arguments))
        return afresh

    assert (scored_afresh(), scored_afresh()) == ([0, 1, 2], [])
    parts[1].decoder[0].bias.data[0] += 1
    assert scored_afresh() == [1]
    outside[0] = 0.5
    assert scored_afresh() == [2] and len(memory) == 3


def test_remembered_choices_are_the_models_own(monkeypatch):
    world = World(size=2, binary=False, latent=2, hidden=3)
    degm = registry.find("degm").kind
    model, x, memory, asked = degm(degm.Settings(), world), torch.rand(200, 1, 2, 2), {}, []
    model.grow({"action": "basic"})
    monkeypatch.setattr(Vae, "elbo", lambda self, x, elbo=Vae.elbo: (asked.append(self), elbo(self, x))[1])
    for afresh in (2, 1, 1):
        model.grow({"action": "basic"})
        torch.manual_seed(0)
        expected = model.choose(x), torch.rand(1)
        estimator = RememberingEstimator()
        estimator.recognise(model.components(), x[:4], memory)
        asked.clear()
        torch.manual_seed(0)
        assert estimator.choose(model, x, "x").equal(expected[0]) and torch.rand(1).equal(expected[1])
        assert len(asked) == afresh and len(expected[0].unique()) > 1
