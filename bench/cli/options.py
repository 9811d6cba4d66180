"""Options that several commands share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from bench.spec.request import Request

Device = Annotated[str, Option(metavar="auto|cpu|cuda", help="`auto` takes a GPU when there is one.")]
DataDir = Annotated[Path | None, Option(help="BENCH_DATA_DIR, or else your cache folder.")]


def with_request(command: Callable[[Request], None]) -> Callable[..., None]:
    """Gives a command an option for each field of `Request`."""

    def call(**given: Any) -> None:
        command(Request(**given))

    parameters = []
    for field in inspect.signature(Request).parameters.values():
        kind, metavar, help, panel = field.annotation.__metadata__[0]
        option = Option(f"--{field.name.replace('_', '-')}", metavar=metavar, help=help, rich_help_panel=panel)
        parameters.append(field.replace(annotation=Annotated[kind, option]))
    call.__name__, call.__doc__ = command.__name__, command.__doc__
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    vars(call)["__signature__"] = inspect.Signature(parameters)
    return call
