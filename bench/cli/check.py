"""`bench check`."""

from typing import Annotated

import typer

from bench.cli import options


def check(
    method: Annotated[str, typer.Argument(metavar="FILE.py|NAME")],
    device: options.Device = "auto",
    settings: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A method setting.")] = None,
) -> None:
    """Test a method on small made-up tasks before you spend a night on it."""
    from bench.checking import verdicts
    from bench.checking.verdict import Outcome
    from bench.running.verification import subjects

    failed = False
    for subject in subjects(method, settings or (), device):
        print(subject.name)
        for verdict in verdicts(subject):
            print(verdict, flush=True)
            failed |= verdict.outcome is Outcome.FAIL
    if failed:
        raise typer.Exit(1)
