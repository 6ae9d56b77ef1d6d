"""The `thsub` command. Its modules are loaded by `main`, so that a missing extra gets a message."""

import gc
import sys
from collections.abc import Sequence
from importlib.util import find_spec

from thsub_engine._core.util.extras import require


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status. Without `arguments`, the process is the command's own."""
    if arguments is None:
        gc.disable()  # what is imported lives to the end, so collecting, now and at exit, would find nothing
    try:
        for module in ("rich", "charset_normalizer"):
            if find_spec(module) is None:  # each is loaded only where it is needed
                require(module, "cli")
        from thsub_engine.cli.dispatch import run_command

        if arguments is None:
            arguments = sys.argv[1:]
            gc.freeze()
            gc.enable()
        return run_command(arguments)
    except ModuleNotFoundError as error:
        print(f"thsub: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
