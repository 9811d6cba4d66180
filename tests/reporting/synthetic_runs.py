"""Made-up records, for testing reports without training."""

import hashlib
import json
import random

import numpy as np
from PIL import Image

from bench.records import Decision, Matrix, Measurement, Record, Scoring, write_record

TASKS = ["fashion-01", "fashion-23", "fashion-45", "fashion-67", "fashion-89"]
PROTOCOL = {"epochs": 500, "batch_size": 64, "eval_samples": 5000, "split": "test", "precision": "auto"}
HOSTILE = '=a_b %&#<i>|$x$ \\{ [*]~^`"--é中'


def make(method="degm", seed=0, score=-230.0, *, metrics=("ll", "ll_task"), settings=None, **fields):
    """A finished run in which every metric has the mean `score`."""
    settings = settings or {}
    fields = {"sequence": "s-f", "tasks": TASKS, "budget": "paper", "method_version": 1, "status": "done", **fields}
    names = list(dict.fromkeys(fields["tasks"]))
    fields.setdefault("data", dict.fromkeys(names, "0123456789abcdef"))
    protocol = PROTOCOL | {key: value for key, value in settings.items() if "." not in key}
    deciding = [method, settings, *(fields.get(key) for key in ("sequence", "budget", "data", "method_version"))]
    configuration = hashlib.sha256(
        json.dumps([*deciding, fields.get("substituted"), fields.get("method_hash")]).encode()
    ).hexdigest()[:8]
    record = Record(
        run=f"{fields['sequence']}_{method}_seed{seed}_{configuration}",
        configuration=configuration,
        sequence_version=1,
        method=method,
        seed=seed,
        settings=settings,
        protocol=protocol,
        command=f"bench run --sequence {fields['sequence']} --methods {method} --seeds {seed}",
        **fields,
    )
    if record.status == "done":
        last = len(record.tasks)
        for metric in metrics:
            samples = protocol["eval_samples"] if metric.startswith("ll") else None
            by_task = {task: score + index - (len(names) - 1) / 2 for index, task in enumerate(names)}
            record.measure(Measurement(last, t, metric, v, samples) for t, v in {**by_task, "mean": score}.items())
        size = 1 + len(method)
        costs = {"parameters": 1e5 * size, "components": 1, "steps": 9e4, "stored_bytes": 4e5 * size}
        record.measure(Measurement(last, "all", k, v) for k, v in {**costs, "train_seconds": 60.0 * size}.items())
    return record


def with_history(record):
    """Adds a forgetting matrix, DEGM's decisions and bound curves."""
    noise = random.Random(record.run)
    tasks = record.tasks
    record.matrix = Matrix(metric="ll", eval_samples=100)
    for learned in range(1, len(tasks) + 1):
        row = {task: -220 - 6.0 * abs(learned - 1 - index) + noise.random() for index, task in enumerate(tasks)}
        record.matrix.rows[learned] = row
        record.measure(Measurement(learned, t, "ll", v, 100) for t, v in row.items() if learned < len(tasks))
    record.measure([Measurement(len(tasks), "mean", "forgetting", 15 + noise.random())])
    plans = [
        {"action": "basic"},
        {"action": "basic", "scores": [81.0], "threshold": 40},
        {"action": "specific", "scores": [22.0, 65.0], "threshold": 40, "edge_weights": [0.75, 0.25]},
        {"action": "basic", "scores": [70.0, 52.0], "threshold": 40},
        {"action": "specific", "scores": [60.0, 50.0, 10.0], "threshold": 40, "edge_weights": [0.25, 0.3, 0.45]},
    ]
    record.decisions = [Decision(task=task, plan=plan) for task, plan in enumerate(plans[: len(tasks)], 1)]
    for point in range(1, 4 * len(tasks) + 1):
        at = point / 4
        terms = {"source_risk": 0.1, "target_risk": 0.1 + at / 20, "discrepancy": at / 30, "discrepancy_max": at / 15}
        terms |= {"bound": 0.08 + at / 15, "kl_gap": at, "lelbo": 240 + at, "target_nelbo": 238 + at}
        terms |= {"optimal_risk": 0.05, "sampling_slack": 9.0, "bound_held": terms["bound"] >= terms["target_risk"]}
        record.measure(Measurement(at, "all", term, float(value)) for term, value in terms.items())
    return record


def sampler(method="flow", seed=0, fid=40.0, **fields):
    return with_samples(make(method, seed, metrics=(), **fields), fid)


def with_samples(record, fid, extractor="resnet-64", conditional=False, stages=None):
    """After task t, fid is `fid` + t, or t for real images, and a task's coverage falls by 0.1 with each later one."""
    record.protocol |= {"headline": "fid"}
    tasks, last = record.tasks, len(record.tasks)

    def rows(after, fid, fall):
        values = {("mean", "fid"): fid + after, ("mean", "coverage"): 0.9 - fall * (after - 1) / 2}
        values |= {(task, "coverage"): 0.9 - fall * (after - 1 - place) for place, task in enumerate(tasks[:after])}
        values |= {(task, "fid"): fid for task in tasks[:after] if conditional}
        values |= {("mean", "sample_forgetting"): 2.5 * fall} if after == last and not record.ceiling else {}
        return [Measurement(after, *key, value, 200 * after) for key, value in values.items()]

    for after in stages or range(last if record.ceiling else 1, last + 1):
        basis = {"fid_extractor": extractor, "fid_images": 1000}
        record.store(
            Scoring(scorer="fid", after_task=after, basis=basis, real=rows(after, 0, 0)), rows(after, fid, 0.1)
        )
    return record


def save_grid(path, shades, size=28):
    """As the harness lays a grid out, of images that each have one shade."""
    tiles = np.pad(np.kron(shades, np.ones((size + 2, size + 2))), ((0, 2), (0, 2)))
    for start in range(0, max(tiles.shape), size + 2):
        tiles[start : start + 2] = tiles[:, start : start + 2] = 128
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(tiles.astype(np.uint8)).save(path)


def save(folder, *records):
    for index, record in enumerate(records):
        write_record(folder / f"run-{index}", record)
        for after in {scoring.after_task for scoring in record.scorings if scoring.real}:
            save_grid(folder / f"run-{index}" / "samples" / f"after-{after}.png", [20 * after + np.arange(20)])
    return folder
