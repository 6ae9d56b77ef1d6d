"""The `thsub` command. Its modules are loaded by `main`, so that a missing extra gets a message."""

import sys
from collections.abc import Sequence
from importlib.util import find_spec

from thsub_engine._core.extras import require


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    try:
        for module in ("rich", "charset_normalizer"):
            if find_spec(module) is None:  # each is loaded only where it is needed
                require(module, "cli")
        from thsub_engine.cli.exits import run_command

        return run_command(sys.argv[1:] if arguments is None else arguments)
    except ModuleNotFoundError as error:
        print(f"thsub: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
