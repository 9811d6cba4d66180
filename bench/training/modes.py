"""Hooks run in eval mode and losses in train mode, and a module that the method itself put in eval mode stays there.

`eval()` on a module that is already in eval mode leaves no trace. So for the length of a hook, each module's `train`
and `eval` are those of a `_Switch`, which notes what was asked for and which a deep copy takes along.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import nn


class Modes:
    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.in_eval: list[nn.Module] = []
        """The modules that stay in eval mode during losses."""
        if not model.training:
            model.train()

    def train(self) -> None:
        if not self.model.training:
            self.model.train()
            for module in self.in_eval:
                module.training = False

    def eval(self) -> None:
        if self.model.training:
            self.in_eval = [module for module in self.model.modules() if not module.training]
        self.model.eval()

    @contextmanager
    def hook(self) -> Iterator[None]:
        self.eval()
        in_eval, before = set(self.in_eval), list(self.model.modules())
        for module in before:
            _Switch(module, trains=module not in in_eval, model_id=id(self.model))
        try:
            yield
        finally:
            self.in_eval = [module for module in self.model.modules() if not _switch_of(module).trains]
            for module in {*before, *self.model.modules()}:
                del vars(module)["train"], vars(module)["eval"]
            self.model.eval()


class _Switch:
    def __init__(self, module: nn.Module, trains: bool, model_id: int = 0) -> None:
        """An id, since a deep copy of the whole model is a part like any other."""
        self.module, self.trains, self.model_id = module, trains, model_id
        self.undo: list[tuple[_Switch, bool]] = []
        vars(module).update(train=self.train, eval=self.eval)

    def eval(self) -> nn.Module:
        return self._note(lambda: type(self.module).eval(self.module), undoable=True)

    def train(self, mode: bool = True) -> nn.Module:
        # After `was = module.training; module.eval()`, `module.train(was)` means "as it was", though `was` is False.
        undo = [] if mode else self.undo
        self._note(lambda: type(self.module).train(self.module, mode), undoable=mode)
        for switch, trains in undo:
            switch.trains = trains
        return self.module

    def _note(self, change: Callable[[], object], undoable: bool) -> nn.Module:
        """The mode of the whole model is the training loop's to set, so a change to that ends with the hook."""
        before = [(switch, switch.trains) for switch in map(_switch_of, self.module.modules())]
        whole = id(self.module) == self.model_id
        change()
        for switch, trains in before:
            switch.trains, switch.undo = trains if whole else switch.module.training, []
        self.undo = before if undoable and not whole else []
        return self.module


def _switch_of(module: nn.Module) -> _Switch:
    """A module that the hook made is in the mode that its maker wants."""
    switch = getattr(vars(module).get("train"), "__self__", None)
    return switch if isinstance(switch, _Switch) else _Switch(module, module.training)
