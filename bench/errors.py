"""Mistakes that a user can mend."""

import difflib
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError


class BadInput(ValueError):
    """One or more problems with what the user gave. The command line prints them and exits with 2."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*dict.fromkeys(problems))

    @property
    def problems(self) -> tuple[str, ...]:
        return self.args

    def __str__(self) -> str:
        return "\n".join(self.problems)


class Problems:
    """Gathers the problems of independent checks, to report them all at once."""

    def __init__(self) -> None:
        self.found: list[str] = []

    def add(self, *problems: str) -> None:
        self.found += problems

    @contextmanager
    def gather(self, prefix: str = "") -> Iterator[None]:
        try:
            yield
        except BadInput as error:
            self.add(*(prefix + problem for problem in error.problems))

    def report(self) -> None:
        if self.found:
            raise BadInput(*self.found)


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """The message for a name that does not exist, with the nearest that does."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1, cutoff=0.5)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices) or 'none'}."
    return f"Unknown {kind} {name!r}. {hint}"


def explain(error: ValidationError, where: str) -> list[str]:
    """One line for each field that pydantic refused."""
    return [
        ": ".join(filter(None, [where, ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")]))
        for fault in error.errors()
    ]


def user_traceback(error: BaseException) -> str:
    """The traceback from the first frame that is not the harness's own."""
    report = traceback.TracebackException.from_exception(error)
    harness = Path(__file__).parent
    while report.stack and (Path(file := report.stack[0].filename).is_relative_to(harness) or "importlib" in file):
        del report.stack[0]
    return "".join(
        report.format() if report.stack or isinstance(error, SyntaxError) else traceback.format_exception(error)
    ).rstrip()
