"""A method's own `torch.optim.Optimizer`, stepped as a plain loop would and checkpointed without pickling."""

import inspect
import json
from collections.abc import Mapping
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from bench.errors import BadInput
from bench.method import Batch, Phase
from bench.training.optimiser import Optimiser

OUTLINE = "outline"
"""The state as JSON, with a name in each tensor's place."""

_stepped: WeakSet[torch.optim.Optimizer] = WeakSet()


class TorchOptimiser(Optimiser):
    kind = "optimiser"

    def __init__(self, phase: Phase, own: torch.optim.Optimizer) -> None:
        super().__init__(phase)
        self.own, self._name = own, f"The {phase.name} phase's {type(own).__name__}"
        if fault := self._fault():
            raise BadInput(f"{self._name} {fault}")
        self.state()

    def descend(self, loss: Tensor, batch: Batch) -> dict[Tensor, Tensor]:
        for parameter in self.parameters:
            parameter.grad = None
        if not (learning := [each for each in self.parameters if each.requires_grad and not is_lazy(each)]):
            return {}
        loss.backward(inputs=learning)
        if self.clip_norm:
            nn.utils.clip_grad_norm_(learning, self.clip_norm)
        rates = [(group, group["lr"]) for group in self.own.param_groups] if self.schedule else []
        factor = float(self.schedule(batch.progress)) if self.schedule else 1
        for group, rate in rates:
            group["lr"] = rate * factor
        self.own.step()
        for group, rate in rates:
            group["lr"] = rate
        gradients = {parameter: parameter.grad for parameter in learning if parameter.grad is not None}
        for parameter in gradients:
            parameter.grad = None
        if self.own not in _stepped:
            _stepped.add(self.own)
            # Most state appears with the first step: refuse it now, and not at the first checkpoint.
            self.state()
        return gradients

    def state(self) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        counters = {name: value for name, value in vars(self.own).items() if isinstance(value, int | float)}
        outline = json.dumps([self._outline(self.own.state_dict(), tensors, "state_dict()"), counters])
        return tensors | {OUTLINE: torch.frombuffer(bytearray(outline.encode()), dtype=torch.uint8)}

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        outline, counters = json.loads(saved[OUTLINE].numpy().tobytes())
        state = self._filled(outline, saved)
        self.own.load_state_dict(state)
        vars(self.own).update(counters)
        # load_state_dict casts each tensor but `step` to its parameter's type, and garbles text.
        for index, parameter in enumerate(self._held()):
            for key, value in state.get("state", {}).get(index, {}).items():
                if key in self.own.state[parameter] and key != "step":
                    self.own.state[parameter][key] = value.to(parameter.device) if isinstance(value, Tensor) else value

    def _held(self) -> list[Tensor]:
        return [parameter for group in self.own.param_groups for parameter in group["params"]]

    def _fault(self) -> str | None:
        closure = inspect.signature(self.own.step).parameters.get("closure")
        if closure and closure.default is closure.empty:
            return "needs a closure, and a phase computes its loss once a step. Choose another optimiser."
        if self.own in _stepped:
            return "has been used before, and a resumed run would start it afresh. Make a new one in phases()."
        if any("initial_lr" in group for group in self.own.param_groups):
            return "has a scheduler, which no checkpoint would hold. Use Phase(schedule=...) in its place."
        if self.schedule and any(group.get("lr") is None for group in self.own.param_groups):
            return "has no `lr` for the schedule to scale. Give it one, or drop the schedule."
        if not {each for each in self.parameters if each.requires_grad} <= set(self._held()) <= set(self.parameters):
            return "has other parameters than the phase. Give both the same ones."
        return None

    def _outline(self, value: Any, tensors: dict[str, Tensor], where: str) -> Any:
        if isinstance(value, Tensor) and value.layout == torch.strided:
            tensors[name := str(len(tensors))] = value
            # A checkpoint is contiguous, and a fused kernel needs the parameter's layout.
            return {"tensor": [name, torch.empty_like(value, device="meta").stride()]}
        if isinstance(value, dict):
            pairs = ((key, item, f"{where}[{key!r}]") for key, item in value.items())
            return {"dict": [[self._outline(each, tensors, at) for each in pair] for *pair, at in pairs]}
        if type(value) in (list, tuple):
            return {type(value).__name__: [self._outline(item, tensors, where) for item in value]}
        if value is None or isinstance(value, int | float | str):
            return value
        raise BadInput(
            f"{self._name} cannot be checkpointed: its {where} holds a {type(value).__name__}. "
            "Keep its state in dense tensors, numbers, text, lists and dicts."
        )

    def _filled(self, outline: Any, tensors: Mapping[str, Tensor]) -> Any:
        match outline:
            case {"tensor": [name, strides]}:
                return tensors[name].new_empty_strided(tensors[name].shape, strides).copy_(tensors[name])
            case {"dict": pairs}:
                return {self._filled(key, tensors): self._filled(item, tensors) for key, item in pairs}
            case {"list": items}:
                return [self._filled(item, tensors) for item in items]
            case {"tuple": items}:
                return tuple(self._filled(item, tensors) for item in items)
        return outline
