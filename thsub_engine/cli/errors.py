"""What can go wrong at the command line, beyond the engine's own errors."""

from typing import NamedTuple

from thsub_engine._core.errors import ThsubError


class UsageError(ThsubError):
    """The options are wrong, whatever the input holds."""


class OutputClosedError(Exception):
    """Whatever read the output has gone, as `head` does."""


class BadRow(NamedTuple):
    """Why one row cannot be taken. `place` is its line, or its number where the input has no lines."""

    location: int
    reason: str
    skippable: bool = True


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
