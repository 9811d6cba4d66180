"""The source files that make up a user's method: their hashes, and their loading."""

import ast
import builtins
import hashlib
import sys
import sysconfig
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from importlib import import_module, invalidate_caches
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any


class Source(Loader):
    """A file, and what it imports from below `root`. It is also the finder and the loader of those modules."""

    def __init__(self, file: Path, root: Path, package: str | None = None) -> None:
        self.file, self.root, self.files = file, root, _with_imports(file, root, package)
        plain = (text.replace(b"\r\n", b"\n").removeprefix(b"\xef\xbb\xbf") for text in self.files.values())
        self.file_hash = _hash(b"\0".join(plain))
        self.package = f"bench_user_{self.file_hash}_{_hash(bytes(file))}"

    @cached_property
    def code(self) -> str:
        """Without comments, docstrings and layout."""
        trees = [ast.parse(text) for text in self.files.values()]
        for node in (node for tree in trees for node in ast.walk(tree)):
            if isinstance(body := getattr(node, "body", None), list):
                body[:] = [
                    line for line in body if not (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
                ]
        return "\0".join(map(ast.unparse, trees))

    @property
    def code_hash(self) -> str:
        return _hash(self.code.encode())

    def load(self) -> ModuleType:
        """Into a package of its own, so that two methods may each have a `nets.py`."""
        if self.package not in sys.modules:
            spec = ModuleSpec(self.package, None)
            spec.submodule_search_locations = [str(self.root)]
            sys.modules[self.package] = module_from_spec(spec)
            sys.meta_path.insert(0, self)
            invalidate_caches()
        return import_module(self._module_name(self.file))

    def forget(self) -> None:
        """The next `load` starts from modules that no earlier run has changed."""
        for name in [name for name in sys.modules if name.partition(".")[0] == self.package]:
            del sys.modules[name]
        sys.meta_path[:] = [each for each in sys.meta_path if getattr(each, "package", None) != self.package]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        for file in self.files if name.startswith(self.package) else ():
            if self._module_name(file) == name:
                below = [str(file.parent)] if file.stem == "__init__" else None
                return spec_from_file_location(name, file, loader=self, submodule_search_locations=below)
        return None

    def exec_module(self, module: ModuleType) -> None:
        """Compiled from the bytes that were hashed: cached bytecode can outlive a quick edit."""
        file = Path(str(module.__file__))
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        exec(compile(self.files[file], file, "exec"), vars(module))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        first = name.partition(".")[0]
        if level or not any(self._module_name(file).split(".")[1] == first for file in self.files if file != self.file):
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self.package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self.package}.{first}"]

    def _module_name(self, file: Path) -> str:
        *folders, stem = (part.replace(".", "_") for part in file.relative_to(self.root).with_suffix("").parts)
        return ".".join([self.package, *folders, *[stem] * (stem != "__init__" or not folders)])


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def imported_files(text: bytes, packages: Collection[str]) -> dict[Path, bytes]:
    """The user's own modules that `text` imports, by their places in their packages. Of installed ones, `packages`."""
    found: dict[Path, bytes] = {}
    for top in {parts[0] for parts in _imports(text, ()) if parts} - {"bench", "__main__"}:
        spec = sys.modules[top].__spec__ if top in sys.modules else find_spec(top)
        places = spec and (spec.submodule_search_locations or [str(spec.origin)] * spec.has_location)
        for root in (Path(place).parent for place in places or ()):
            is_installed = root.is_relative_to(sysconfig.get_path("stdlib")) or _is_installed(root, top)
            if top in packages or not is_installed:
                files = _with_imports(start := root / "-.py", root, top if is_installed else None, text)
                found |= {path.relative_to(root): content for path, content in files.items() if path != start}
    return found


def _is_installed(root: Path, package: str) -> bool:
    """Also by `pip install --target`, as a cluster's modules often are."""
    listings = (path.read_text(encoding="utf-8") for path in root.glob("*.dist-info/RECORD"))
    starts = f"{package}/", f"{package}.py,"
    return root.name.endswith("-packages") or any(line.startswith(starts) for text in listings for line in text.split())


def _with_imports(file: Path, root: Path, package: str | None, text: bytes = b"") -> dict[Path, bytes]:
    """`file`, and every module below `root` that it imports, directly or not; only `package`'s, if one is named."""
    sources, waiting = {}, [file]
    while waiting:
        if (path := waiting.pop()) not in sources:
            sources[path] = (path == file and text) or path.read_bytes()
            for parts in _imports(sources[path], path.parent.relative_to(root).parts):
                if parts and (parts[0] == package if package else parts[0] != "bench"):
                    modules = [root.joinpath(*parts[:count]) for count in range(1, len(parts) + 1)]
                    files = (each for module in modules for each in (Path(f"{module}.py"), module / "__init__.py"))
                    waiting += filter(Path.is_file, files)
    return sources


def _imports(source: bytes, package: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        # Loading the file reports it, with its line.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            yield from ((*base, *filter(None, (node.module or "").split(".")), alias.name) for alias in node.names)
