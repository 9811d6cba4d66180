"""The sequence's VAE."""

from bench.method import Backbone, OneVae


class VaeBackbone(OneVae, Backbone):
    name = "vae"
    source = "Kingma and Welling, Auto-Encoding Variational Bayes, ICLR 2014"
