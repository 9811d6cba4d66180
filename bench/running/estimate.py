"""`--dry-run`: the runs, what is missing, and the time that a few steps on random images suggest."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from tabulate import tabulate

from bench import data
from bench.errors import Problems
from bench.metrics import load_extractor
from bench.metrics.likelihood import Estimator
from bench.running import planning
from bench.running.execution import current_record, is_complete
from bench.running.progress import duration
from bench.running.run import Run, Setup
from bench.spec.budgets import PAPER_TASK_IMAGES
from bench.training.feed import TaskImages
from bench.training.seeds import random_state_kept
from bench.training.sharing import Work, run_together
from bench.training.stepper import Engine, Stepper
from bench.training.trainer import Trainer
from bench.training.trial import noise_images

USUAL_TEST_IMAGES = 10_000


def describe_plan(request: planning.Request, out: Path, device: torch.device, problems: Problems) -> str:
    sequence, setups = planning.setups(request, problems)
    problems.report()
    assert sequence is not None
    missing = data.missing(sequence, request.data_dir, dict(request.substitutes))
    rows, total = [], 0.0
    known: dict[str, tuple[list[data.TaskData], float]] = {}
    for setup in setups:
        key = setup.job.model_dump_json(exclude={"seed"})
        if key not in known:
            tasks = [] if missing else setup.prepare_data()
            known[key] = tasks, _seconds(setup, tasks, device)
        tasks, seconds = known[key]
        run = Run(setup, tasks, out) if tasks else None
        done = run is not None and is_complete(run, current_record(run))
        total += 0 if done else seconds
        name = run.name if run else f"{sequence.name}_{setup.entry.name}_seed{setup.job.seed}"
        rows.append([name, setup.job.budget, "done" if done else duration(seconds)])
    lines = [tabulate(rows, ["run", "budget", "estimate"], disable_numparse=True), ""]
    lines += [f"About {duration(total)} on {device}, one run at a time: a rough figure from a few timed steps."]
    lines += [f"Stand-in: {path.name} for {dataset}." for dataset, path in request.substitutes.items()]
    return "\n".join([*lines, *(f"Missing: {problem}" for problem in missing)])


def _seconds(setup: Setup, tasks: list[data.TaskData], device: torch.device) -> float:
    protocol, count = setup.protocol, len(setup.sequence.tasks)
    train = sum(len(task.train) for task in tasks) or count * min(protocol.train_limit or 10**9, PAPER_TASK_IMAGES)
    test = sum(len(task.test) for task in tasks) or count * min(protocol.test_limit or 10**9, USUAL_TEST_IMAGES)
    with random_state_kept(device):
        seconds = [0.0, 0.0]
        run_together([_time_an_image(setup, device, seconds, 1 if setup.entry.kind.ceiling else count)], device)
    passes = protocol.eval_samples + count * count / 2 * protocol.matrix_samples if setup.world.binary else 2 * count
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
    if not world.classes and (components := trainer.method.eval().components()):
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
