"""`--dry-run`: the runs, what is missing, and the time that a few steps on random images suggest."""

import time
from collections.abc import Callable
from dataclasses import replace

import torch
from tabulate import tabulate

from bench import data
from bench.method import Ability
from bench.metrics import load_extractor
from bench.metrics.likelihood import Estimator
from bench.running.execution import duration
from bench.running.planning import Planner
from bench.running.setup import Setup
from bench.spec.budgets import PAPER_TASK_IMAGES
from bench.training.feed import TaskImages
from bench.training.seeds import random_state_kept
from bench.training.sharing import Work, run_together
from bench.training.stepper import Engine, Stepper
from bench.training.trainer import Trainer
from bench.training.trial import noise_images

USUAL_TEST_IMAGES = 10_000


def describe_plan(planner: Planner, device: torch.device) -> str:
    planner.problems.report()
    assert planner.sequence is not None
    missing = data.missing(planner.sequence, planner.data_dir, planner.substitutes)
    runs, rows, total = [] if missing else planner.runs(), [], 0.0
    planner.problems.report()
    for setup in planner.setups:
        own = {run.seed: run for run in runs if run.setup is setup}
        seconds = _seconds(setup, next((run.prepared for run in own.values()), []), device)
        for seed in own if runs else planner.seeds:
            done = seed in own and own[seed].is_complete()
            total += 0 if done else seconds
            name = own[seed].name if own else f"{setup.sequence.name}_{setup.method.name}_seed{seed}"
            rows.append([name, planner.budget, "done" if done else duration(seconds)])
    lines = [*planner.notices, tabulate(rows, ["run", "budget", "estimate"], disable_numparse=True), ""]
    lines += [f"About {duration(total)} on {device}, one run at a time: a rough figure from a few timed steps."]
    lines += [f"Stand-in: {path.name} for {dataset}." for dataset, path in planner.substitutes.items()]
    return "\n".join([*lines, *(f"Missing: {problem}" for problem in missing)])


def _seconds(setup: Setup, tasks: list[data.TaskData], device: torch.device) -> float:
    protocol, count = setup.protocol, len(setup.sequence.tasks)
    train = sum(len(task.train) for task in tasks) or count * min(protocol.train_limit or 10**9, PAPER_TASK_IMAGES)
    test = sum(len(task.test) for task in tasks) or count * min(protocol.test_limit or 10**9, USUAL_TEST_IMAGES)
    with random_state_kept(device):
        seconds = [0.0, 0.0]
        run_together([_time_an_image(setup, device, seconds, 1 if setup.method.kind.ceiling else count)], device)
    # An image is decoded once for each importance sample, and about twice for any other score.
    passes = sum(
        (1 if score.when == "at the end" else count)
        * next((getattr(protocol, key) or 2 for key in score.options if key.endswith("_samples")), 2)
        for score in setup.scores
    )
    return seconds[0] * train * protocol.epochs + seconds[1] * test * passes


def _time_an_image(setup: Setup, device: torch.device, seconds: list[float], tasks: int) -> Work[None]:
    """Seconds to train on one real image in the second task, replay included, and to decode one latent."""
    slow = setup.world.convolutional and device.type == "cpu"
    batch = min(setup.world.batch_size, max(2, round(4 / setup.world.width))) if slow else setup.world.batch_size
    images = 4 * batch
    small = {"batch_size": batch, "kds_images": 4, "epochs": 1, "replay_scale": images / PAPER_TASK_IMAGES}
    world = setup.world.model_copy(update=small)
    engine = Engine(device, setup.protocol.precision, "off")
    trainer = Trainer(replace(setup, world=world).build, 0, engine, extractor=load_extractor("pixels", device))
    noise = noise_images(world, images)
    if tasks > 1:
        yield from trainer.learn(noise)
    _, feed = trainer.open_task(TaskImages(noise, world, device, trainer.extractor))
    stepper = Stepper(trainer.method.train(), feed, 8, 0, engine)
    stepper.start()
    seconds[0] = _fastest(lambda: stepper.advance(1), device) * feed.epoch_steps / images
    if Ability.DENSITY in trainer.method.abilities(setup.settings, world) and (
        components := trainer.method.eval().components()
    ):
        x, samples = feed.examples(torch.arange(4, device=device)).images, 2 if slow else 250
        estimator, keys = Estimator.for_job(device, 0), torch.arange(4, device=device)
        seconds[1] = _fastest(lambda: estimator.component(components[0], x, keys, samples), device) / (4 * samples)
        seconds[1] /= 1 if components[0].noise_size else setup.protocol.eval_samples / samples


def _fastest(work: Callable[[], object], device: torch.device) -> float:
    times = []
    for _ in range(3):
        started = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - started)
    return min(times)
