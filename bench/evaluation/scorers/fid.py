"""The Frechet distance between the model's samples and equal shares of the test sets."""

import torch

from bench.evaluation.subject import Rows, Subject
from bench.method import draw_in_blocks
from bench.metrics import frechet_distance, load_extractor
from bench.records import Measurement
from bench.training.feed import on_device


def score(subject: Subject) -> Rows:
    model, name = subject.model, subject.settings.fid_extractor
    extract, real, fake = load_extractor(name, model.device), [], []
    each = max(2, min(subject.settings.fid_images // len(subject.tests), *(len(task.test) for task in subject.tests)))
    for task in subject.tests:
        order = torch.randperm(len(task.test), generator=torch.Generator().manual_seed(0))[:each].sort().values
        real.append(extract(on_device(task.test.pixels[order.numpy()], model.device) / 255).cpu())

        def draw(span: slice) -> torch.Tensor:
            count = span.stop - span.start
            return extract(model.pixels.to_unit(draw_in_blocks(model.sample, count)))

        fake.append((yield from subject.in_chunks(f"fake-{name}{each}", task, len(order), 100, draw)))
    distance = frechet_distance(torch.cat(real), torch.cat(fake))
    return [Measurement(subject.after_task, "mean", "fid", distance, sum(map(len, real)))]
