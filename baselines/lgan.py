"""LGAN: deep generative replay, in which the previous classifier labels the previous GAN's images."""

from bench.method import GanReplay


class Lgan(GanReplay):
    name = "lgan"
    source = "Shin, Lee, Kim and Kim, Continual Learning with Deep Generative Replay, NeurIPS 2017"
    departures = ("The new task has 1 / t of each batch, in place of that weight in the loss.",)
