"""Runs a command, and turns each way that it can end into a one-line message and an exit status."""

import os
import sys
from collections.abc import Sequence
from typing import Final

from thsub_engine._core.errors import QueryError, ThsubError
from thsub_engine.cli.arguments.commands import job_arguments, parse_arguments
from thsub_engine.cli.errors import OutputClosedError, UsageError
from thsub_engine.cli.running.interrupts import Interrupted
from thsub_engine.cli.running.run import run_job
from thsub_engine.cli.writing.display import complain

BAD_INPUT: Final = 1
BAD_USAGE: Final = 2


def run_command(arguments: Sequence[str]) -> int:
    if sys.stdout is None:
        complain("standard output is closed")
        return BAD_USAGE
    try:
        given = parse_arguments(arguments)
        if given.command == "demo":
            from thsub_engine.cli.demo import run_demo

            return run_demo()
        return run_job(*job_arguments(given))
    except SystemExit as stop:  # after --help or --version
        return int(stop.code or 0)
    except Interrupted as stop:  # a second signal, while the first was being dealt with
        return stop.status
    except OutputClosedError:
        _abandon_unwritten_output()
        return 0
    except (UsageError, QueryError) as error:
        complain(str(error))
        return BAD_USAGE
    except ThsubError as error:
        complain(str(error))
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error))
        _abandon_unwritten_output()
    except MemoryError:
        complain("out of memory; a window (--size) over input that is sorted by time holds only that window's rows")
    return BAD_INPUT


def _abandon_unwritten_output() -> None:
    """Drop output that cannot be written. Python would try again as it exits, and print a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
