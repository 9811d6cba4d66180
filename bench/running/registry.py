"""Finds methods by name: built in, from installed packages, or in a user's file."""

import inspect
import pkgutil
import sys
import traceback
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module, invalidate_caches, metadata, util
from pathlib import Path
from re import fullmatch
from types import ModuleType
from typing import Any

from bench.errors import BadInput, unknown
from bench.method import Method, Settings
from bench.running.sources import digest, with_imports

ENTRY_POINTS = "lifelong_bench.methods"
ALWAYS = ("d-ts-kfd", "d-ts-nll", "degm", "lgm", "lts", "be-stu", "cn-dpm", "finetune", "joint")
"""`--methods all`, beside a sequence's own rows."""


@dataclass(frozen=True)
class Entry:
    name: str
    kind: type[Method]
    preset: dict[str, Any] = field(default_factory=dict)
    file: Path | None = None
    """Where a user's file lies."""
    source_hash: str | None = None


def _entries(kinds: Iterable[type[Method]], file: Path | None = None, source_hash: str | None = None) -> list[Entry]:
    """A class's own `name` and `presets` count; those that it inherits belong to its parent."""
    kinds = list(kinds)
    for kind in kinds:
        if not (inspect.isclass(kind.Settings) and issubclass(kind.Settings, Settings)):
            raise BadInput(f"{kind.__name__}.Settings must be a subclass of bench.method.Settings.")
    found = [
        Entry(name, kind, preset, file, source_hash)
        for kind in kinds
        for name, preset in {kind.name: {}, **vars(kind).get("presets", {})}.items()
    ]
    for entry in found:
        if entry.name == "all" or not (isinstance(entry.name, str) and fullmatch(r"[^\W_][\w+-]{0,63}", entry.name)):
            raise BadInput(f"{entry.name!r} cannot name a method: use up to 64 letters, digits, -, + and _.")
        if sum(other.name == entry.name for other in found) > 1:
            raise BadInput(f"Two methods are named {entry.name!r}. Rename one.")
    return found


def _defined_in(module: ModuleType) -> list[type[Method]]:
    classes = (kind for _, kind in inspect.getmembers(module, inspect.isclass) if kind.__module__ == module.__name__)
    return [kind for kind in dict.fromkeys(classes) if issubclass(kind, Method) and "name" in vars(kind)]


@cache
def built_in() -> dict[str, Entry]:
    packages = [import_module(f"bench.{name}") for name in ("methods", "baselines")]
    modules = [
        import_module(f"{p.__name__}.{info.name}") for p in packages for info in pkgutil.iter_modules(p.__path__)
    ]
    return {entry.name: entry for module in modules for entry in _entries(_defined_in(module))}


def installed_names() -> list[str]:
    return [point.name for point in metadata.entry_points(group=ENTRY_POINTS)]


def find(name: str) -> Entry:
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
        for entry in _entries([kind], source_hash=digest(with_imports(file, root, kind.__module__.partition(".")[0]))):
            if entry.name == name:
                return entry
        raise BadInput(f"The entry point {name!r} must bear the name of {point.value} or of one of its presets.")
    raise BadInput(unknown("method", name, [*built_in(), *installed_names()]))


def from_file(path: Path) -> list[Entry]:
    if not path.is_file():
        raise BadInput(f"There is no method file {path}.")
    path = path.resolve()
    if own := [entry for entry in built_in().values() if Path(inspect.getfile(entry.kind)).resolve() == path]:
        return [entry for entry in own if entry.name == entry.kind.name]
    sources = with_imports(path, path.parent)
    name = f"bench_user_{digest(sources)}_{digest({path: bytes(path)})}"
    if name not in sys.modules:
        _offer_neighbours(path, sources)
        spec = util.spec_from_loader(name, loader=None, origin=str(path))
        assert spec is not None
        module = sys.modules[name] = util.module_from_spec(spec)
        module.__file__ = str(path)
        try:
            # Compiled from the bytes that were hashed: cached bytecode can outlive a quick edit.
            exec(compile(sources[path], path, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            del sys.modules[name]
            raise BadInput(f"{path} does not load:\n{user_traceback(error)}") from error
    entries = _entries(_defined_in(sys.modules[name]), path, digest(sources))
    if not entries:
        raise BadInput(f"{path} defines no method. It needs a subclass of bench.method.Method with its own `name`.")
    if taken := [entry.name for entry in entries if entry.name in built_in()]:
        raise BadInput(f"{path}: the name {taken[0]!r} belongs to a built-in method. Choose another.")
    return entries


def _offer_neighbours(path: Path, sources: Iterable[Path]) -> None:
    """Lets a method's file import the modules beside it, as they are now. Installed packages come first."""
    if neighbours := {str(each) for each in sources if each != path}:
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        for name, module in list(sys.modules.items()):
            if name != "__main__" and inspect.getattr_static(module, "__file__", None) in neighbours:
                del sys.modules[name]
        invalidate_caches()


def user_traceback(error: BaseException) -> str:
    """The traceback from the first frame that is not the harness's own."""
    report = traceback.TracebackException.from_exception(error)
    harness = Path(__file__).parents[1]
    while report.stack and Path(report.stack[0].filename).is_relative_to(harness):
        del report.stack[0]
    return "".join(
        report.format() if report.stack or isinstance(error, SyntaxError) else traceback.format_exception(error)
    ).rstrip()
