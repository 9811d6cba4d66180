"""MeRGAN by joint retraining: a class-conditional GAN, whose replay keeps the class that was asked for."""

import copy

import torch
from torch import nn
from torch.nn import functional as F

from bench.baselines.lgan import Lgan
from bench.method import NOISE_INPUTS, Examples, Settings, World


class Mergan(Lgan):
    name = "mergan"
    source = "Wu et al., Memory Replay GANs, NeurIPS 2018"
    departures = ("The auxiliary classifier, which is scored, is the sequence's and shares no layer with the critic.",)

    def __init__(self, settings: Settings, world: World) -> None:
        assert world.classes
        super().__init__(settings, world, NOISE_INPUTS + world.classes)
        self.classes = world.classes

    def freeze(self) -> None:
        self.old_generator = copy.deepcopy(self.generator)

    def generate(self, generator: nn.Module, count: int) -> Examples:
        labels = torch.randint(self.classes, (count,), device=self.device)
        noise = torch.randn(count, NOISE_INPUTS, device=self.device)
        # The class is given the length of the noise, so that the two start with equal say.
        condition = F.one_hot(labels, self.classes) * NOISE_INPUTS**0.5
        return Examples(self.pixels.draw(generator(torch.cat([noise, condition], 1))), labels)

    def recall(self, count: int) -> Examples:
        return self.generate(self.old_generator, count)
