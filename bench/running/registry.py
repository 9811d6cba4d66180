"""Finds methods by name: built in, from installed packages, or in a user's file."""

import inspect
import pkgutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module, metadata
from pathlib import Path
from re import fullmatch
from types import ModuleType
from typing import Any

from bench.errors import BadInput, unknown, user_traceback
from bench.method import Method, Settings, World
from bench.running.combinations import with_combinations
from bench.running.sources import Source

ENTRY_POINTS = "lifelong_bench.methods"


@dataclass(frozen=True)
class NamedMethod:
    name: str
    kind: type[Method]
    preset: dict[str, Any] = field(default_factory=dict)
    source: Source | None = field(default=None, compare=False)
    """Of a method that is not built in."""
    file: Path | None = None
    """Unless it is found by name."""


def require_fit_name(name: object) -> None:
    """It becomes part of a folder's name."""
    if name == "all" or not (isinstance(name, str) and fullmatch(r"[^\W_][\w+-]{0,63}", name)):
        raise BadInput(f"{name!r} cannot name a method: use up to 64 letters, digits, -, + and _.")


def _named(kinds: Iterable[type[Method]], source: Source | None = None, file: Path | None = None) -> list[NamedMethod]:
    """A class's own `name` and `presets` count; those that it inherits belong to its parent."""
    kinds = with_combinations(list(kinds), _built_in_kinds() if source else ())
    for kind in kinds:
        if not (inspect.isclass(kind.Settings) and issubclass(kind.Settings, Settings)):
            raise BadInput(f"{kind.__name__}.Settings must be a subclass of bench.method.Settings.")
    found = [
        NamedMethod(name, kind, preset, source, file)
        for kind in kinds
        for name, preset in {kind.name: {}, **vars(kind).get("presets", {})}.items()
    ]
    for method in found:
        require_fit_name(method.name)
        if sum(other.name == method.name for other in found) > 1:
            raise BadInput(f"Two methods are named {method.name!r}. Rename one.")
    return found


def _defined_in(module: ModuleType) -> list[type[Method]]:
    if "__methods__" in vars(module):
        return list(module.__methods__)
    classes = (kind for _, kind in inspect.getmembers(module, inspect.isclass) if kind.__module__ == module.__name__)
    return [kind for kind in dict.fromkeys(classes) if issubclass(kind, Method) and "name" in vars(kind)]


@cache
def _built_in_kinds() -> list[type[Method]]:
    packages = [import_module(f"bench.{name}") for name in ("methods", "baselines")]
    modules = [
        import_module(info.name) for p in packages for info in pkgutil.walk_packages(p.__path__, f"{p.__name__}.")
    ]
    return [kind for module in modules for kind in _defined_in(module)]


@cache
def built_in() -> dict[str, NamedMethod]:
    return {method.name: method for method in _named(_built_in_kinds())}


def usual_names() -> tuple[str, ...]:
    """`--methods all`, beside a sequence's own rows."""
    return import_module("bench.methods").ALL


def installed_names() -> list[str]:
    return [point.name for point in metadata.entry_points(group=ENTRY_POINTS)]


def every_threshold(world: World, budget: str, extractor: str) -> dict[str, float]:
    """Those of all built-in methods, for a user's method that borrows one."""
    asking = [method for method in built_in().values() if "expansion_thresholds" in vars(method.kind)]
    each = (m.kind.expansion_thresholds(m.kind.Settings(**m.preset), world, budget, extractor) for m in asking)
    return {name: value for thresholds in each for name, value in thresholds.items()}


def find(name: str) -> NamedMethod:
    """An installed package is imported only when one of its methods is asked for."""
    if name in built_in():
        return built_in()[name]
    for point in metadata.entry_points(group=ENTRY_POINTS, name=name):
        try:
            kind = point.load()
        except Exception as error:
            raise BadInput(f"The installed method {name!r} does not load:\n{user_traceback(error)}") from error
        if not (inspect.isclass(kind) and issubclass(kind, Method) and hasattr(kind, "name")):
            raise BadInput(f"The entry point {point.value} is not a subclass of bench.method.Method with a name.")
        file = Path(inspect.getfile(kind))
        root = file.parents[kind.__module__.count(".") + (file.name == "__init__.py")]
        for method in _named([kind], Source(file, root, kind.__module__.partition(".")[0])):
            if method.name == name:
                return method
        raise BadInput(
            f"The entry point {name!r} must bear the name of {point.value} or of one of its presets; "
            "for a backbone or a strategy, BACKBONE-STRATEGY."
        )
    if name.lower() in built_in():
        return built_in()[name.lower()]
    raise BadInput(unknown("method", name, [*built_in(), *installed_names()]))


def from_file(path: Path, root: Path | None = None, afresh: bool = False) -> list[NamedMethod]:
    if not path.is_file():
        raise BadInput(f"There is no method file {path}.")
    path = path.resolve()
    if own := [kind for kind in _built_in_kinds() if Path(inspect.getfile(kind)).resolve() == path]:
        return [built_in()[kind.name] for kind in with_combinations(own, _built_in_kinds())]
    source = Source(path, root.resolve() if root else path.parent)
    if afresh:
        source.forget()
    try:
        module = source.load()
        source.code  # noqa: B018 - a module that is imported only later must parse too
    except (Exception, SystemExit) as error:
        raise BadInput(f"{path} does not load:\n{user_traceback(error)}") from error
    if not (kinds := _defined_in(module)):
        raise BadInput(
            f"{path} defines no method. It needs a subclass of bench.method.Method, Backbone or Strategy with its own "
            "`name`."
        )
    if not (methods := _named(kinds, source, path)):
        raise BadInput(f"{path}: {kinds[0].__name__}.suits() accepts no backbone.")
    if taken := [method.name for method in methods if method.name in built_in()]:
        raise BadInput(f"{path}: the name {taken[0]!r} belongs to a built-in method. Choose another.")
    return methods


def lookup(name_or_file: str) -> list[NamedMethod]:
    return from_file(Path(name_or_file).expanduser()) if name_or_file.lower().endswith(".py") else [find(name_or_file)]


def one_of(name: str, file: Path | None, root: Path | None = None) -> NamedMethod:
    methods = {method.name: method for method in from_file(file, root)} if file else {name: find(name)}
    if name not in methods:
        raise BadInput(f"{file}: {unknown('method', name, methods)}")
    return methods[name]
