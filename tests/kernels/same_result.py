"""Trains an IWELBO on the first task of `s-f` through the harness and through a plain loop, and compares them.

    python tests/kernels/same_result.py [DEVICE] [EPOCHS] [SEEDS] [K]

The plain loop runs on the CPU in float32. Both are scored on the validation split with 500 samples.
"""

import multiprocessing
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch

from bench.data import default_data_dir
from bench.kernels.plain import PlainBinaryVae
from bench.metrics import log_likelihood
from bench.precision import find_device
from bench.running.setup import Setup
from bench.spec.run_spec import RunSpec
from bench.training.feed import TaskImages
from bench.training.sharing import run_together
from bench.training.stepper import Engine
from bench.training.trainer import Trainer


def prepared(epochs, samples):
    overrides = {"epochs": epochs, "split": "validation"}
    spec = RunSpec(sequence="s-f", method=f"iwelbo-gr-{samples}", overrides=overrides, data_dir=default_data_dir())
    setup = Setup.of(spec)
    return setup, setup.prepare_data()[0]


def score(model, task):
    return log_likelihood(model, torch.tensor(task.test.pixels) / 255, 500, precision="float32").mean().item()


def plain(epochs, samples, seed):
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    setup, task = prepared(epochs, samples)
    model, images = setup.build(), TaskImages(task.train, setup.world, torch.device("cpu"))
    model.begin_task(images)
    loop = PlainBinaryVae(model, images.stored)
    loop.train(epochs * (len(images) // setup.world.batch_size))
    return score(loop.model, task)


def main(device="auto", epochs=30, seeds=5, samples=5):
    setup, task = prepared(int(epochs), samples)
    engine = Engine(find_device(device), compile="on" if device != "cpu" else "off")
    with ProcessPoolExecutor(torch.get_num_threads(), mp_context=multiprocessing.get_context("spawn")) as pool:
        pending = pool.map(partial(plain, int(epochs), samples), range(int(seeds)))
        trainers = [Trainer(setup.build, seed, engine) for seed in range(int(seeds))]
        run_together([trainer.learn(task.train) for trainer in trainers], engine.device, len(trainers))
        found = {"harness": [score(trainer.method, task) for trainer in trainers], "plain": list(pending)}
    print(engine.device, trainers[0].position.notes)
    for name, values in found.items():
        print(f"{name}: {statistics.mean(values):.2f}, sd {statistics.stdev(values):.2f} over {len(values)} seeds")


if __name__ == "__main__":
    main(*sys.argv[1:])
