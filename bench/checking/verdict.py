"""What a check found."""

import textwrap
from enum import StrEnum
from typing import NamedTuple


class Outcome(StrEnum):
    PASS = "pass"
    FAIL = "FAIL"
    NOTE = "note"
    """The method runs, but more slowly than it might, or the check could not decide."""
    SKIP = "skip"


class Verdict(NamedTuple):
    check: str
    outcome: Outcome
    detail: str

    def __str__(self) -> str:
        first, _, rest = self.detail.partition("\n")
        return f"  {self.outcome}  {self.check:<20}{first}\n{textwrap.indent(rest, ' ' * 8)}".rstrip()


class Fault(Exception):
    """The method breaks a rule. The message says which, and what to do."""


class Needless(Exception):
    """Ends a check that has nothing to test."""


class Remark(Exception):
    """Ends a check with a note."""
