"""The source files that make up a user's method, and their hash."""

import ast
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path


def with_imports(file: Path, root: Path, package: str | None = None) -> dict[Path, bytes]:
    """`file`, and every module below `root` that it imports, directly or not; only `package`'s, if one is named."""
    sources, waiting = {}, [file]
    while waiting:
        if (path := waiting.pop()) not in sources:
            sources[path] = path.read_bytes()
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


def digest(sources: Mapping[Path, bytes]) -> str:
    """The same wherever the files lie, and whichever line ends and byte-order mark an editor gave them."""
    plain = (source.replace(b"\r\n", b"\n").removeprefix(b"\xef\xbb\xbf") for source in sources.values())
    return hashlib.sha256(b"\0".join(plain)).hexdigest()[:12]
