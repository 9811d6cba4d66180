"""Everything that a method may use. Built-in methods have no other access to the harness."""

from bench.method.averaging import averaging_step
from bench.method.backbone import Backbone
from bench.method.base import Method, Plan, Settings, VaeSettings
from bench.method.classifier import OneClassifier, class_loss, label, labels_of
from bench.method.component import Component, GaussianComponent, Vae, log_mean_exp
from bench.method.gan import NOISE_INPUTS, critic_loss, critic_phase, gan_adam
from bench.method.gan_recipe import SHORT_RECIPE, GanRecipe, GanSettings
from bench.method.lesson import (
    BLOCK,
    Adam,
    Batch,
    Examples,
    Lesson,
    Loss,
    Phase,
    TrainSet,
    add_terms,
    draw_in_blocks,
    equal_shares,
    mean_in_blocks,
    summed,
)
from bench.method.one_vae import OneVae
from bench.method.strategy import Strategy
from bench.method.student import CodedComponent, LabelledStudent, Student, TeacherStudent
from bench.method.trunk import Branch, SharedTrunk
from bench.networks.gaussian import Gaussian, standard_log_density
from bench.networks.papers import Networks, widen
from bench.networks.unet import UNet
from bench.precision import has_fast_bfloat16
from bench.spec.abilities import Ability
from bench.spec.world import World

__all__ = [
    "BLOCK",
    "NOISE_INPUTS",
    "SHORT_RECIPE",
    "Ability",
    "Adam",
    "Backbone",
    "Batch",
    "Branch",
    "CodedComponent",
    "Component",
    "Examples",
    "GanRecipe",
    "GanSettings",
    "Gaussian",
    "GaussianComponent",
    "LabelledStudent",
    "Lesson",
    "Loss",
    "Method",
    "Networks",
    "OneClassifier",
    "OneVae",
    "Phase",
    "Plan",
    "Settings",
    "SharedTrunk",
    "Strategy",
    "Student",
    "TeacherStudent",
    "TrainSet",
    "UNet",
    "Vae",
    "VaeSettings",
    "World",
    "add_terms",
    "averaging_step",
    "class_loss",
    "critic_loss",
    "critic_phase",
    "draw_in_blocks",
    "equal_shares",
    "gan_adam",
    "has_fast_bfloat16",
    "label",
    "labels_of",
    "log_mean_exp",
    "mean_in_blocks",
    "standard_log_density",
    "summed",
    "widen",
]
