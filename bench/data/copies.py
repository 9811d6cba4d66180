"""Keeps the test images of a whole sequence out of its training sets. Copies are known by their prepared pixels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bench.data.draft import Draft
from bench.data.sources import Part
from bench.data.splits import limited, shuffled
from bench.errors import BadInput


def among(hashes: list[int], others: set[int]) -> np.ndarray:
    return np.fromiter((each in others for each in hashes), bool, len(hashes))


def separate(drafts: Sequence[Draft]) -> set[int]:
    """Mends the splits of users' datasets, and returns the hashes of all test images.

    Whether there are copies is judged on a sample of the training images that no limit changes, so that a small run
    need not decode them all. Copies too rare to show in it are left for the caller to withhold as it meets them.
    """
    own = [draft for draft in drafts if not draft.origin.is_official]
    official = [draft for draft in drafts if draft.origin.is_official]
    fixed = {each for draft in official for each in draft.hashes(draft.split.train)}
    tested = _tested(drafts)
    # Were half of a test set in a training set, the sample would hold ten of its images on average.
    share = 20 / min(len(draft.split.test) for draft in drafts)
    samples = (draft.hashes(limited(draft.split.train, draft.sample_size(share))) for draft in own)
    if fixed.isdisjoint(_tested(own)) and all(map(tested.isdisjoint, samples)):
        return tested

    seeded = [draft for draft in own if draft.split.is_seeded]
    given = [draft for draft in own if not draft.split.is_seeded]
    trained = {each for draft in given for each in draft.hashes(draft.split.train)}
    for draft in official:
        _refuse_most(draft, trained, given)
    trained |= fixed
    for draft in given:
        _refuse_most(draft, trained, [*given, *official])
        test = draft.split.test
        draft.split = replace(draft.split, test=test.where(~among(draft.hashes(test), fixed)))
        draft.unscored += len(test) - len(draft.split.test)
    tested = _tested([*given, *official])
    for draft in seeded:
        _draw_test_images(draft, tested, trained, fixed)
    for draft in seeded:
        _regroup(draft, tested, fixed)
    for draft in given:
        draft.split = replace(draft.split, train=withhold(draft, draft.split.train, tested))
    return tested


def withhold(draft: Draft, train: Part, tested: set[int]) -> Part:
    copies = among(draft.hashes(train), tested)
    draft.withheld += int(copies.sum())
    return train.where(~copies)


def _tested(drafts: Sequence[Draft]) -> set[int]:
    return {each for draft in drafts for each in draft.hashes(draft.split.test)}


def _refuse_most(draft: Draft, trained: set[int], trainers: Sequence[Draft]) -> None:
    hashes = draft.hashes(draft.split.test)
    if (leaked := int(among(hashes, trained).sum())) > len(hashes) / 2:
        distinct = set(hashes)
        names = [
            repr(other.task.name) for other in trainers if not distinct.isdisjoint(other.hashes(other.split.train))
        ]
        raise BadInput(
            f"Task {draft.task.name!r}: {leaked:,} of the {len(hashes):,} held-out images of {draft.origin.path} are "
            f"also training images of {', '.join(names)}. Take them out of one of the two, or give your images without "
            "a split, for a seeded one."
        )


def _draw_test_images(draft: Draft, tested: set[int], trained: set[int], fixed: set[int]) -> None:
    """Adds to `tested` until the task has its share of distinct images there, preferring those new to the sequence."""
    train, test = draft.split.train, draft.split.test
    hashes = draft.hashes(test) + draft.hashes(train)
    rows = np.concatenate([test.rows, train.rows])
    # One row stands for its copies, so that an image with many is no likelier to be drawn.
    first = {hashes[place]: place for place in np.argsort(rows)[::-1].tolist()}
    order = np.concatenate([shuffled(test), len(test) + shuffled(train)]).tolist()
    distinct = [hashes[place] for place in order if first[hashes[place]] == place and hashes[place] not in fixed]
    lacking = max(1, round(len(distinct) * len(test) / len(hashes))) - sum(each in tested for each in distinct)
    candidates = sorted((each for each in distinct if each not in tested), key=trained.__contains__)
    tested.update(candidates[: max(0, lacking)])
    trained.update(distinct)


def _regroup(draft: Draft, tested: set[int], fixed: set[int]) -> None:
    train, test = draft.split.train, draft.split.test
    rows = np.concatenate([train.rows, test.rows])
    labels = None if train.labels is None or test.labels is None else np.concatenate([train.labels, test.labels])
    order = np.argsort(rows)
    both = Part(train.store, rows[order], None if labels is None else labels[order])
    is_tested = among(draft.hashes(both), tested)
    scored = limited(both.where(is_tested & ~among(draft.hashes(both), fixed)), draft.split.test_count)
    draft.withheld += int(is_tested.sum()) - len(scored)
    draft.split = replace(draft.split, train=limited(both.where(~is_tested), draft.task.train_count), test=scored)
