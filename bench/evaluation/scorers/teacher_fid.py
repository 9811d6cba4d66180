"""`fid` of a method's generators in equal shares, where they teach the model that is scored."""

import torch
from torch import Tensor

from bench.evaluation.samples import as_bytes, drawn
from bench.evaluation.subject import Rows, Subject


def score(subject: Subject) -> Rows:
    model, teachers = subject.model, subject.model.generators()

    def in_turn(places: range, _: Tensor | None) -> Tensor:
        counts = [sum(place % len(teachers) == index for place in places) for index in range(len(teachers))]
        return torch.cat([as_bytes(teach(n), n, model) for teach, n in zip(teachers, counts, strict=True) if n])

    samples = yield from drawn(subject, "teachers", in_turn)
    return [samples.row("teacher_fid", samples.whole.fid)]
