"""The command's own errors, beside the engine's."""

from typing import NamedTuple

from thsub_engine._core.errors import ThsubError


class UsageError(ThsubError):
    """The options are wrong, whatever the input holds."""


class OutputClosedError(Exception):
    """Whatever read the output has gone, as `head` does."""


class BadRow(NamedTuple):
    """Why one row cannot be taken."""

    location: int  # its line, or its number where the input has no lines
    reason: str
    skippable: bool = True  # False if it may stand for many rows, or only needs an option


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
