"""One VAE and nothing against forgetting: the floor, and with all tasks at once, the ceiling."""

from bench.method import OneVae


class Finetune(OneVae):
    name = "finetune"
    source = "The usual lower reference"


class Joint(Finetune):
    name = "joint"
    source = "The usual upper reference"
    ceiling = True
