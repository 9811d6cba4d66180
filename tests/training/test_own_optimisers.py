"""Any torch optimiser, `every` and named terms, against plain PyTorch loops."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn, optim

import bench
from bench.data import Images
from bench.errors import BadInput
from bench.method import Adam, Batch, Method, Phase, Settings, World
from bench.records.curves import CURVES_FILE, MOST_WINDOWS, LossCurves, read_curves
from bench.training import stepper as stepper_module
from bench.training.checkpoint import tensors_of
from bench.training.losses import Diverged
from bench.training.seeds import derive, reseed
from bench.training.sharing import run_together
from bench.training.stepper import Engine, Stepper
from bench.training.stopping import until_asked
from bench.training.trainer import Observer, Trainer

CPU = torch.device("cpu")
WORLD = World(size=2, binary=False, latent=2, hidden=3, batch_size=4, learning_rate=0.05)
STEPS, TASKS = 7, 2
TASK = Images(np.zeros((STEPS * 4, *WORLD.shape), np.uint8))
INPUTS = torch.linspace(-1, 1, 96).view(3, 2, 4, 4).sin()


class Odd(optim.Optimizer):
    """Its state is what load_state_dict alone would lose: other types, text, tuples and an attribute."""

    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.1})
        self.calls = 0

    @torch.no_grad()
    def step(self, closure=None):
        self.calls += 1
        for group in self.param_groups:
            for weight in group["params"]:
                state = self.state[weight]
                state["sum"] = state.get("sum", 0) + weight.grad.double() / 3
                state["count"] = state.get("count", torch.tensor(0)) + 1
                state["word"] = state.get("word", "") + "a"
                state["past"] = (*state.get("past", ())[-1:], weight.grad.clone())
                slowing = self.calls + len(state["word"]) + (state["count"] << 1)
                weight -= group["lr"] * (state["sum"] + state["past"][0]).float() / slowing


OPTIMISERS = {
    "momentum": partial(optim.SGD, lr=0.1, momentum=0.9, nesterov=True),
    "rmsprop": partial(optim.RMSprop, centered=True, momentum=0.5),
    "fused adamw": partial(optim.AdamW, lr=0.05, amsgrad=True, fused=True),
    "adagrad": optim.Adagrad,
    "nadam": optim.NAdam,
    "groups": lambda weights: optim.SGD([{"params": weights[1:], "lr": 0.3}, {"params": weights[:1]}], 0.1, 0.5),
    "own class": Odd,
}


def falling(progress):
    return 1 - progress


class Two(Method):
    def __init__(self, make, **options):
        super().__init__(Settings(), WORLD)
        self.first = nn.Conv2d(2, 2, 3, padding=1).to(memory_format=torch.channels_last)
        self.second = nn.Linear(4, 4)
        self.make, self.options = make, options

    def terms(self, batch):
        output = self.second(self.first(INPUTS + torch.randn(3, 2, 4, 4)).contiguous())
        return {"fit": (output - INPUTS).square().mean(), "size": output.abs().mean()}

    def phases(self):
        first, second = list(self.first.parameters()), list(self.second.parameters())
        options = {"optimiser": self.make(first), "clip_norm": 0.2, "schedule": falling} | self.options
        return [
            Phase("first", first, self.terms, **options),
            Phase("second", second, lambda batch: self.terms(batch)["fit"], optimiser=self.make(second), every=3),
        ]


def start(build, folder=None, compile="off"):
    return Trainer(build, 0, Engine(CPU, "float32", compile), folder)


def train(build, observers=(), **options):
    trainer = start(build, **options)
    trainer.observers = observers
    for _ in range(TASKS):
        run_together([trainer.learn(TASK)], CPU)
    return trainer


def train_plainly(make):
    reseed(derive(0, "build"), CPU)
    model, seen = Two(make), {}
    for task in range(TASKS):
        first, second = make(list(model.first.parameters())), make(list(model.second.parameters()))
        rates = [group["lr"] for group in first.param_groups]
        for step in range(STEPS):
            reseed(derive(0, "steps", task + 1) + step, CPU)
            model.zero_grad()
            terms = model.terms(None)
            (loss := terms["fit"] + terms["size"]).backward()
            nn.utils.clip_grad_norm_(model.first.parameters(), 0.2)
            for group, rate in zip(first.param_groups, rates, strict=True):
                group["lr"] = rate * float(falling(torch.tensor(step) / STEPS))
            first.step()
            losses = {("first", None): loss, ("first", "fit"): terms["fit"], ("first", "size"): terms["size"]}
            if step % 3 == 0:
                model.zero_grad()
                losses["second", None] = model.terms(None)["fit"]
                losses["second", None].backward()
                second.step()
            for name, value in losses.items():
                seen.setdefault((task + 1, *name), {})[task * STEPS + step + 1] = value.item()
    return model, seen


def assert_same(first, second):
    torch.testing.assert_close(tensors_of(first), tensors_of(second), atol=0, rtol=0)


@pytest.mark.parametrize("make", OPTIMISERS.values(), ids=OPTIMISERS)
def test_weights_and_curves_are_those_of_a_plain_loop_with_or_without_restarts(make, tmp_path, monkeypatch):
    monkeypatch.setattr("bench.compilation.compiled", lambda loss: loss)
    plain, seen = train_plainly(make)
    assert_same(train(partial(Two, make), folder=tmp_path / "whole").method, plain)
    curves = read_curves(tmp_path / "whole")
    assert {(c.task, c.phase, c.term): dict(zip(c.steps, c.means, strict=True)) for c in curves} == seen
    # Each start also takes the compiler's trial step, and must undo it.
    while (trainer := start(partial(Two, make), tmp_path, "on")).position.tasks_done < TASKS:
        run_together([until_asked(trainer.learn(TASK), tmp_path, iter([False] + [True] * 9).__next__)], CPU)
    assert_same(trainer.method, plain)
    assert (tmp_path / CURVES_FILE).read_bytes() == (tmp_path / "whole" / CURVES_FILE).read_bytes()


def test_the_built_in_adam_takes_a_phases_clipping_schedule_and_every():
    ours = train(partial(Two, optim.SGD, optimiser=None, adam=Adam(eps=1e-8), every=2)).method
    make = lambda weights: optim.Adam(weights, 0.05) if weights[0].ndim == 4 else optim.SGD(weights)  # noqa: E731
    torch.testing.assert_close(tensors_of(ours), tensors_of(train(partial(Two, make, every=2)).method))


class Hoarding(optim.SGD):
    def step(self, closure=None):
        self.state[self.param_groups[0]["params"][0]]["seen"] = {1, 2}


def scheduled(weights):
    return optim.lr_scheduler.StepLR(optim.SGD(weights), 1).optimizer


def kept_between_tasks():
    made = {}
    return Two(lambda weights: made.setdefault(weights[0], optim.SGD(weights)))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (partial(Two, optim.LBFGS), "first phase's LBFGS needs a closure"),
        (partial(Two, Hoarding), r"\['seen'\] holds a set"),
        (partial(Two, scheduled), "has a scheduler"),
        (kept_between_tasks, "has been used before"),
        (partial(Two, lambda weights: optim.SGD(weights[:1])), "other parameters than the phase"),
        (partial(Two, optim.SGD, optimiser=optim.SGD), "a torch optimiser by keyword"),
        (partial(Two, optim.SGD, adam=Adam(0.1)), "both `adam` and `optimiser`"),
        (partial(Two, optim.SGD, every=0), "every=0"),
    ],
)
def test_what_cannot_work_is_refused(build, message):
    with pytest.raises(BadInput, match=message):
        train(build)


@pytest.mark.parametrize(
    ("options", "reason"), [({}, "an optimiser of its own"), ({"optimiser": None, "every": 2}, "sits some batches out")]
)
def test_such_steps_are_never_captured(options, reason, monkeypatch):
    class NoImages:
        def batch(self, step, steps):
            return Batch(None, None, None, step, steps)

    monkeypatch.setattr(stepper_module, "CapturedStep", lambda step, *_: step())
    stepper = Stepper(Two(optim.SGD, **options), NoImages(), STEPS, 0, Engine(CPU))
    stepper._capture(lambda: None)
    assert stepper.notes["captured"].startswith("no: the first phase") and reason in stepper.notes["captured"]


def with_terms(more):
    class Changed(Two):
        def terms(self, batch):
            return super().terms(batch) | more(int(batch.step))

    return partial(Changed, optim.SGD)


def test_a_term_may_come_and_go_or_be_a_number_and_observers_get_the_means():
    class Watcher(Observer):
        def progressed(self, task, step, steps, losses):
            self.losses = losses

    trainer = train(with_terms(lambda step: {"late": 0.5} if step > 4 else {}), [watcher := Watcher()])
    assert [(c.steps, c.means) for c in trainer.position.curves.curves if c.term == "late"] == [
        ([6, 7], [0.5, 0.5]),
        ([13, 14], [0.5, 0.5]),
    ]
    assert watcher.losses.keys() == {"first", "first/fit", "first/size", "first/late", "second"}
    assert watcher.losses["first/late"] == 0.5


def test_the_manuals_example_runs_and_tensorboard_gets_its_terms(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    manual = (Path(__file__).parents[2] / "docs/own-method.md").read_text().partition("## Losses and optimisers")[2]
    (tmp_path / "decayed.py").write_text(manual.split("```")[1].removeprefix("python"))
    settings = {"train_limit": 64, "test_limit": 4}
    (record,) = bench.run("demo", tmp_path / "decayed.py", budget="smoke", out=tmp_path, set=settings, tensorboard=True)
    assert record.status == "done"
    board = events.EventAccumulator(str(tmp_path / record.run / "tensorboard")).Reload()
    kept = {curve.term: curve.means[0] for curve in read_curves(tmp_path / record.run) if curve.task == 3}
    assert kept[None] == pytest.approx(kept["elbo"] + kept["decay"])
    assert board.Scalars("vae/decay loss/task 3")[0].value == pytest.approx(kept["decay"])


def test_faulty_terms_are_named():
    with pytest.raises(ValueError, match=r"first loss's term rows has shape \(2,\)"):
        train(with_terms(lambda step: {"rows": torch.ones(2)}))
    with pytest.raises(Diverged, match="first loss is inf at step 3"):
        train(with_terms(lambda step: {"pole": 1 / torch.tensor(step - 2.0)}))
    with pytest.raises(BadInput, match="over 32 terms"):
        train(with_terms(lambda step: {f"{step}.{index}": 0.0 for index in range(9)}))


def test_curves_stay_small_and_do_not_depend_on_when_they_were_read():
    steps = np.arange(1, 20_001)
    values = np.random.default_rng(0).lognormal(0, 9, len(steps)).astype(np.float32)

    def thinned(parts):
        curves = LossCurves()
        for at in np.array_split(steps, parts):
            curves.add(1, 0, [("vae", None, at, values[at - 1])])
        return curves

    (curve,) = (whole := thinned(1)).curves
    assert whole == thinned(777) == LossCurves.model_validate_json(whole.model_dump_json())
    assert whole.width == 64 and MOST_WINDOWS / 2 < len(curve.steps) <= MOST_WINDOWS
    assert curve.steps == [*range(64, 20_000, 64), 20_000]
    assert curve.means == pytest.approx([values[at : at + 64].mean(dtype=float) for at in range(0, 20_000, 64)])
