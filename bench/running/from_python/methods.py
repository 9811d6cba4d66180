"""Methods that are given as classes. Each gets a file, so that it is known, sent to workers and loaded as files are."""

import inspect
import sys
from collections.abc import Sequence
from pathlib import Path

from bench.errors import BadInput
from bench.method import Backbone, Method, Strategy
from bench.running import registry
from bench.running.from_python.excerpt import IN_A_FILE, Excerpt
from bench.running.from_python.files import keep
from bench.running.from_python.likeness import difference
from bench.running.registry import NamedMethod
from bench.running.sources import imported_files


def methods_of(kind: object, data_dir: Path, others: Sequence[object] = ()) -> list[NamedMethod]:
    """A backbone of the user's also meets her strategies among `others`, as it would in one file."""
    if not (inspect.isclass(kind) and issubclass(kind, Method)):
        what = kind.__name__ if inspect.isclass(kind) else f"An object of type {type(kind).__name__}"
        raise BadInput(f"{what} is no method. Give a name, a file, or a subclass of bench.method.Method itself.")
    if not isinstance(vars(kind).get("name"), str):
        raise BadInput(f'{kind.__name__} needs a `name` of its own, as in name = "{kind.__name__.lower()}".')
    if kind.__module__.startswith("bench."):
        return [
            each for each in registry.built_in().values() if _is_made_of(each, kind) and each.name == each.kind.name
        ]
    strategies = [each for each in others if inspect.isclass(each) and issubclass(each, Strategy)]
    pairs = [
        (kind, each)
        for each in strategies
        if issubclass(kind, Backbone) and each.suits(kind) and not each.__module__.startswith("bench.")
    ]
    try:
        return [method for kinds in [(kind,), *pairs] for method in _loaded(kinds, data_dir)]
    except BadInput as error:
        raise BadInput(f"{kind.__name__} {error}") from None


def _is_made_of(method: NamedMethod, part: type) -> bool:
    backbone = getattr(method.kind, "backbone_class", None)
    return part in ((method.kind.__base__, backbone) if backbone else (method.kind,))


def _loaded(kinds: Sequence[type[Method]], data_dir: Path) -> list[NamedMethod]:
    path = _file_of(kinds, data_dir)
    try:
        methods = registry.from_file(path, afresh=True)
    except BadInput as error:
        raise BadInput(f"cannot be used: {error}") from None
    assert methods[0].source
    module = methods[0].source.load()
    copies = getattr(module, "__methods__", None) or [getattr(module, kinds[0].__name__, None)]
    for kind, copy in zip(kinds, copies, strict=True):
        if changed := difference(kind, copy, kind.__name__):
            raise BadInput(
                f"is not what its source now gives: `{changed}` differs. If that or something it uses was edited, "
                "run its cell again or reload its module. If it was set from outside, write it in the definition."
            )
    return [method for method in methods if all(_is_made_of(method, copy) for copy in copies)]


def _file_of(kinds: Sequence[type[Method]], data_dir: Path) -> Path:
    """A class that was imported from a lone file is that file's method."""
    first, home = kinds[0], sys.modules.get(kinds[0].__module__)
    if home is None:
        raise BadInput(f"comes from a module that is not loaded. {IN_A_FILE}")
    is_imported = home.__name__ != "__main__" and getattr(home, first.__name__, None) is first
    if is_imported and len(kinds) == 1 and not home.__package__ and getattr(home, "__file__", None):
        return Path(str(home.__file__))
    name, text = Path(f"method_{'_'.join(kind.__name__ for kind in kinds)}.py"), Excerpt(*kinds).text.encode()
    packages = {kind.__module__.partition(".")[0] for kind in kinds}
    return keep(imported_files(text, packages) | {name: text}, data_dir) / name
