"""Judges, from the FACTS of a user's images, whether the value taken for white is the right one."""

import numpy as np

from bench.data.pixels import DIM

_FEW = 0.05


def are_masks(facts: np.ndarray) -> bool:
    """Whether they hold only the integers 0 and 1."""
    return facts["peak"].max() == 1 and bool((facts["white"][facts["peak"] > 0] > 1).all())


def doubt(facts: np.ndarray, is_stated: bool) -> str | None:
    """Why white cannot be taken as it was, if so. Each stored type is judged apart, and black images tell nothing."""
    for white in np.unique(facts["white"]):
        peaks = facts["peak"][(facts["white"] == white) & (facts["peak"] > 0)]
        if not len(peaks):
            continue
        if is_stated:
            if (peaks > white).mean() > 0.5:
                return f"most images have values above pixel_max = {white:g}, up to {peaks.max():g}"
        elif peaks.max() > white:
            return f"values reach {peaks.max():g}, where {white:g} was taken for white"
        elif (peaks <= DIM * white).mean() >= 1 - _FEW:
            high = peaks[peaks <= DIM * white].max()
            return f"values reach about {high:g}, which is little of their type's range of 0 to {white:g}"
        elif white > 1 and (peaks == 1).sum() > max(1, _FEW * len(peaks)):
            return (
                f"some images hold only 0 and 1 while others reach {peaks.max():g} (if all are masks, store them alike)"
            )
    return None
