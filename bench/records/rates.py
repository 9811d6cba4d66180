"""A learning rate that was set for one method alone.

`protocol` holds the rate that all methods were given, which decides the ranking, and `settings` the method's own, which
decides the weights. So two commands can spell one run differently, and each wants it in its own ranking.
"""

import shlex
from collections.abc import Iterable

from bench.records.record import Record, Spelling

RATE = "learning_rate"


def own_rate_key(record: Record) -> str | None:
    """None for a method that has a setting of that name itself."""
    return None if RATE in record.method_settings else f"{record.method}.{RATE}"


def rate_of(record: Record) -> float | None:
    """What the method was built with."""
    return record.settings.get(own_rate_key(record) or "", record.protocol.get(RATE))


def spelling_of(record: Record) -> Spelling:
    keys = RATE, own_rate_key(record)
    return Spelling(record.protocol.get(RATE), {key: value for key, value in record.settings.items() if key in keys})


def remember_spellings(record: Record, copies: Iterable[Record]) -> None:
    known = [spelling_of(record)]
    for copy in (record, *copies):
        known += [each for each in (spelling_of(copy), *copy.other_spellings) if each not in known]
    record.other_spellings = known[1:]


def respelt(record: Record, spelling: Spelling) -> Record:
    if spelling == (old := spelling_of(record)):
        return record
    command = record.command
    for key, value in old.settings.items():
        command = command.replace(f" --set {shlex.quote(f'{key}={value}')}", "")
    command += "".join(f" --set {shlex.quote(f'{key}={value}')}" for key, value in spelling.settings.items())
    settings = {key: value for key, value in record.settings.items() if key not in old.settings} | spelling.settings
    protocol = record.protocol | {RATE: spelling.shared_rate}
    return record.model_copy(update={"settings": settings, "protocol": protocol, "command": command})
