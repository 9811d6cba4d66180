"""Everything that a method may use. Built-in methods have no other access to the harness."""

from bench.method.base import Method, Plan, Settings, VaeSettings
from bench.method.classifier import OneClassifier, class_loss, label, labels_of
from bench.method.component import Component, GaussianComponent, Vae, log_mean_exp
from bench.method.consolidation import Consolidated, ConsolidationSettings
from bench.method.gan import NOISE_INPUTS, GanReplay, critic_loss, critic_phase, gan_adam
from bench.method.gaussian import Gaussian, standard_log_density
from bench.method.lesson import (
    Adam,
    Batch,
    Examples,
    Lesson,
    Phase,
    TrainSet,
    draw_in_blocks,
    equal_shares,
    mean_in_blocks,
)
from bench.method.networks import Networks, widen
from bench.method.one_vae import OneVae
from bench.method.student import CodedComponent, LabelledStudent, Student, TeacherStudent
from bench.method.trunk import Branch, SharedTrunk
from bench.method.world import World

__all__ = [
    "NOISE_INPUTS",
    "Adam",
    "Batch",
    "Branch",
    "CodedComponent",
    "Component",
    "Consolidated",
    "ConsolidationSettings",
    "Examples",
    "GanReplay",
    "Gaussian",
    "GaussianComponent",
    "LabelledStudent",
    "Lesson",
    "Method",
    "Networks",
    "OneClassifier",
    "OneVae",
    "Phase",
    "Plan",
    "Settings",
    "SharedTrunk",
    "Student",
    "TeacherStudent",
    "TrainSet",
    "Vae",
    "VaeSettings",
    "World",
    "class_loss",
    "critic_loss",
    "critic_phase",
    "draw_in_blocks",
    "equal_shares",
    "gan_adam",
    "label",
    "labels_of",
    "log_mean_exp",
    "mean_in_blocks",
    "standard_log_density",
    "widen",
]
