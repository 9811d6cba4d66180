"""What a model can do. Scores say which of these they need."""

from enum import StrEnum


class Ability(StrEnum):
    """Each value completes "it cannot ..."."""

    DENSITY = "give a likelihood"
    RECONSTRUCT = "reconstruct"
    RATE = "state the rate of a reconstruction"
    LATENTS = "encode to a Gaussian latent"
    SAMPLE = "sample"
    SAMPLE_CLASS = "sample a class"
    TEACH = "sample from a teacher"
    CLASSIFY = "classify"
