"""Nothing against forgetting: the floor, and with all tasks at once, the ceiling."""

from bench.method import Strategy


class Finetune(Strategy):
    name = "finetune"
    source = "The usual lower reference"


class Joint(Strategy):
    name = "joint"
    source = "The usual upper reference"
    ceiling = True
