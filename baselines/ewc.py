"""Elastic Weight Consolidation: one classifier, held near the weights that mattered to earlier tasks."""

from bench.method import Consolidated


class Ewc(Consolidated):
    name = "ewc"
    source = "Kirkpatrick et al., Overcoming Catastrophic Forgetting in Neural Networks, PNAS 2017"
    departures = ("Lambda was chosen on held-out training images at a reduced budget.",)
