"""Writes a class of a notebook or a script, and all that it uses from there, as a method file.

The file is what runs, so nothing that a run's identity leaves out can reach it.
"""

import __future__

import ast
import dataclasses
import inspect
import linecache
import math
import symtable
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cache, partial
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel

from bench.errors import BadInput

MOST_VALUES = 100_000
"""In an array or a collection that is written out."""
IN_A_FILE = "Put the method in a .py file, and give its path."


def functions_of(value: Any) -> Iterator[FunctionType]:
    """Those written in its own definition, without their decorators."""
    for member in vars(value).values() if inspect.isclass(value) else [value]:
        member = member.fget if isinstance(member, property) else member
        if callable(member) or isinstance(member, classmethod):
            member = inspect.unwrap(member)  # type: ignore[arg-type]
        if inspect.isfunction(member) and member.__code__.co_qualname.startswith(getattr(value, "__qualname__", "")):
            yield member


def closure_of(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It is not assigned yet.
            found[name] = cell.cell_contents
    return found


class Excerpt:
    def __init__(self, *kinds: type) -> None:
        self.module = kinds[0].__module__
        self.namespace = next((each.__globals__ for each in functions_of(kinds[0])), vars(sys.modules[self.module]))
        self._bound: dict[str, Any] = {}
        self._imports: set[str] = set()
        self._definitions: list[str] = []
        self._parsed = cache(_parsed)
        names = [self._name_of(kind) for kind in kinds]
        future = ["from __future__ import annotations"] * (self.namespace.get("annotations") is __future__.annotations)
        head = "\n".join([*future, *sorted(self._imports)])
        self.text = "\n\n\n".join([head, *self._definitions, f"__methods__ = [{', '.join(names)}]\n"])

    def _texts(self) -> list[str]:
        """Where definitions and imports may stand, the latest first. IPython keeps its cells in `_ih`."""
        return [
            *reversed(self.namespace.get("_ih", ())),
            "".join(linecache.getlines(self.namespace.get("__file__") or "")),
        ]

    def _is_defined_here(self, value: Any) -> bool:
        if inspect.isclass(value):
            return value.__module__ == self.module and (self.module == "__main__" or "<locals>" in value.__qualname__)
        return callable(value) and any(each.__globals__ is self.namespace for each in functions_of(value))

    def _bind(self, name: str, value: Any) -> None:
        if name in self._bound:
            if self._bound[name] is not value:
                raise BadInput(f"uses two different things named `{name}`. If one is out of date, run its cells again.")
            return
        self._bound[name] = value
        if inspect.ismodule(value):
            self._imports.add(f"import {value.__name__}" + f" as {name}" * (name != value.__name__))
        elif self._is_defined_here(value) and value.__name__ == name:
            self._definitions.append(self._definition(value))
        elif statement := self._own_import(name, value):
            self._imports.add(statement)
        else:
            self._definitions.append(f"{name} = {self._expression(value, name)}")

    def _own_import(self, name: str, value: Any) -> str | None:
        for node in (node for text in self._texts() for node in self._parsed(text) if isinstance(node, ast.ImportFrom)):
            for alias in node.names if node.module and not node.level else ():
                original = name if alias.name == "*" else alias.name
                if (alias.asname or original) == name and getattr(
                    sys.modules.get(str(node.module)), original, ...
                ) is value:
                    return f"from {node.module} import {original}" + f" as {name}" * (name != original)
        return None

    def _name_of(self, value: Any) -> str:
        """Of a class or a function, which is defined in the file or imported."""
        if self._is_defined_here(value):
            self._bind(value.__name__, value)
            return value.__name__
        self._imports.add(f"import {value.__module__} as {(alias := '_' + value.__module__.replace('.', '_'))}")
        return f"{alias}.{value.__name__}"

    def _definition(self, value: Any) -> str:
        functions = [each for each in functions_of(value) if each.__globals__ is self.namespace]
        node = self._node(value, functions)
        text = ast.unparse(node)
        known = {base.__name__: base for base in getattr(value, "__bases__", ())} | self.namespace
        known |= {name: each for function in functions for name, each in closure_of(function).items()}
        used = _globals_read(symtable.symtable(text, "", "exec")) - {"__name__"}
        if hidden := sorted((used & {"globals", "eval"}) - known.keys()):
            raise BadInput(f"calls {hidden[0]}(), which hides what it uses. Use the variables by their names.")
        for name in sorted(used & known.keys()):
            self._bind(name, known[name])
        # `scipy.stats.norm` needs `import scipy.stats`.
        for each in ast.walk(node):
            if isinstance(each, ast.Attribute) and (module := _module_at(each, known)):
                self._imports.add(f"import {module.__name__} as _")
        return text

    def _node(self, value: Any, functions: list[FunctionType]) -> ast.AST:
        code = functions[0].__code__ if functions else None
        for text in ["".join(linecache.getlines(code.co_filename))] if code else self._texts():
            for node in reversed(self._parsed(text)):
                if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.Lambda):
                    is_there = not code or _holds(node, code)
                    is_alike = isinstance(node, ast.ClassDef) == inspect.isclass(value)
                    if is_there and is_alike and getattr(node, "name", "<lambda>") == value.__name__:
                        return node
        raise BadInput(f"needs the source of `{value.__name__}`, and Python has not kept it. {IN_A_FILE}")

    def _expression(self, value: Any, name: str) -> str:
        def call(function: Any, /, *arguments: Any, **keywords: Any) -> str:
            words = [*map(write, arguments), *(f"{key}={write(each)}" for key, each in keywords.items())]
            return f"{self._name_of(function)}({', '.join(words)})"

        write, kind = partial(self._expression, name=name), type(value)
        if kind is float and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or kind in (bool, int, float, complex, str, bytes, range, slice):
            return repr(value)
        if kind in (list, tuple) and len(value) <= MOST_VALUES:
            items = "".join(f"{write(each)}, " for each in value)
            return f"[{items}]" if kind is list else f"({items})"
        if kind is dict and len(value) <= MOST_VALUES:
            return f"{{{', '.join(f'{write(key)}: {write(each)}' for key, each in value.items())}}}"
        if kind in (set, frozenset):
            return f"{kind.__name__}([{', '.join(sorted(map(write, value)))}])"
        if kind is torch.dtype:
            self._bind("_torch", torch)
            return f"_{value}"
        if kind is torch.Tensor and value.numel() <= MOST_VALUES and not value.requires_grad:
            return call(torch.tensor, value.tolist(), dtype=value.dtype, device=str(value.device))
        if isinstance(value, np.ndarray | np.generic) and value.size <= MOST_VALUES:
            return call(np.array, value.tolist(), value.dtype.str) + "[()]" * (kind is not np.ndarray)
        if kind is torch.device or isinstance(value, PurePath):
            return call(kind, str(value))
        if isinstance(value, Enum):
            return call(kind, value.value)
        if kind is partial:
            return call(partial, value.func, *value.args, **value.keywords)
        if (fields := _fields(value)) is not None:
            return call(kind, **fields)
        if self._is_defined_here(value):
            return self._definition(value) if value.__name__ == "<lambda>" else self._name_of(value)
        home = sys.modules.get(getattr(value, "__module__", None) or "")
        if home and home.__name__ != "__main__" and getattr(home, getattr(value, "__name__", ""), None) is value:
            return self._name_of(value)
        raise BadInput(
            f"uses the variable `{name}`, which holds a {kind.__name__} that cannot be written as code. Make it inside "
            "the method; if it comes from a file, name that in `loaded_files`."
        )


def _fields(value: Any) -> Mapping[str, Any] | None:
    """Of an object that is made from them by name."""
    if dataclasses.is_dataclass(value) and not inspect.isclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()
    return vars(value) if isinstance(value, BaseModel | SimpleNamespace | Namespace) else None


def _parsed(text: str) -> list[ast.AST]:
    """Its nodes, outer ones first. A cell that does not parse has defined nothing."""
    with suppress(SyntaxError):
        return list(ast.walk(ast.parse(text)))
    return []


def _holds(node: ast.ClassDef | ast.FunctionDef | ast.Lambda, code: CodeType) -> bool:
    if not isinstance(node, ast.Lambda):
        return (
            min(each.lineno for each in (node, *node.decorator_list)) <= code.co_firstlineno <= (node.end_lineno or 0)
        )
    # A line may have several.
    body = node.body
    return (body.lineno, body.end_lineno, body.col_offset, body.end_col_offset) in code.co_positions()


def _globals_read(table: symtable.SymbolTable) -> set[str]:
    # In a class, `rate = rate` reads the global.
    is_open = not isinstance(table, symtable.Function)
    own = {each.get_name() for each in table.get_symbols() if (each.is_referenced() if is_open else each.is_global())}
    return own.union(*map(_globals_read, table.get_children()))


def _module_at(node: ast.expr, known: Mapping[str, Any]) -> ModuleType | None:
    found = known.get(node.id) if isinstance(node, ast.Name) else None
    if isinstance(node, ast.Attribute) and (parent := _module_at(node.value, known)):
        found = getattr(parent, node.attr, None)
    return found if inspect.ismodule(found) and found.__name__ in sys.modules else None
