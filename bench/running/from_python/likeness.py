"""Whether a class that was loaded from source is the one that the user's program holds."""

import dis
import inspect
from collections.abc import Iterator, Mapping
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel

from bench.running.from_python.excerpt import closure_of

_ABSENT = object()
_PLAIN = (bool, int, float, complex, str, bytes, range, slice, np.generic, torch.device, PurePath)
_TELLING = ("BINARY_OP", "COMPARE_OP", "LOAD_CONST", "RETURN_CONST", "LOAD_SMALL_INT")


def difference(live: Any, loaded: Any, name: str, seen: dict[tuple[int, int], object] | None = None) -> str | None:
    """The name of the first part that differs."""
    seen = {} if seen is None else seen
    if live is loaded or (id(live), id(loaded)) in seen:
        return None
    seen[id(live), id(loaded)] = live, loaded
    if type(live).__name__ != type(loaded).__name__:
        return name
    if isinstance(live, _PLAIN):
        return name if repr(live) != repr(loaded) else None
    if isinstance(live, torch.Tensor | np.ndarray):
        return name if repr(live.tolist()) != repr(loaded.tolist()) else None
    ours, theirs = _parts(live), _parts(loaded)
    for key in dict.fromkeys([*ours, *theirs]):
        within = f"{name}.{key}" if inspect.isclass(live) and isinstance(key, str) else name
        within = key if inspect.isfunction(live) and isinstance(key, str) else within
        if found := difference(ours.get(key, _ABSENT), theirs.get(key, _ABSENT), within, seen):
            return found
    return None


def _parts(value: Any) -> dict[Any, Any]:
    """Those that have a name of the user's are keyed by it."""
    if inspect.isclass(value):
        own = {
            key: each
            for key, each in vars(value).items()
            if inspect.isfunction(each) or not key.startswith(("__", "_abc_"))
        }
        if issubclass(value, BaseModel):
            own |= {key: (each.default, each.default_factory) for key, each in value.model_fields.items()}
        return own | dict(enumerate(value.__bases__))
    if inspect.isfunction(value):
        return _of_function(value)
    if isinstance(value, Mapping):
        return dict(enumerate(value.items()))
    if isinstance(value, list | tuple | set | frozenset):
        return dict(enumerate(sorted(value, key=repr) if isinstance(value, set | frozenset) else value))
    if isinstance(value, classmethod | staticmethod | property):
        return {0: value.fget if isinstance(value, property) else value.__func__}
    if isinstance(value, partial):
        return {0: value.func, 1: value.args, 2: value.keywords}
    if isinstance(value, Enum):
        return {0: value.value}
    # Of a module only what a function names is compared, and what a library's object holds is its own business.
    attributes = {} if inspect.ismodule(value) else getattr(value, "__dict__", {})
    return {0: type(value)} | {k: v for k, v in attributes.items() if k == "__wrapped__" or not k.startswith("_")}


def _of_function(function: FunctionType) -> dict[Any, Any]:
    """Bytecode differs with what is compiled along with it, so only constants, operators and names are compared."""
    steps = list(_instructions(function.__code__))
    read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    used = {name: each for name, each in function.__globals__.items() if name in read} | closure_of(function)
    attributes = sorted({step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")})
    for name, module in [pair for pair in used.items() if inspect.ismodule(pair[1])]:
        used |= {f"{name}.{key}": vars(module)[key] for key in attributes if key in vars(module)}
    telling = [step.argval for step in steps if step.opname in _TELLING and not isinstance(step.argval, CodeType)]
    return used | {0: telling, 1: attributes, 2: function.__defaults__, 3: function.__kwdefaults__}


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)
