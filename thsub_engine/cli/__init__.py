"""The `thsub` command.

`main` calls `dispatch`, which has `arguments` parsed into a job. `running` runs the job, on batches that come from
`reading`, and hands the results to `writing`. `demo` is `thsub demo`, over the flights in `sample`.
"""

import sys
from collections.abc import Sequence
from importlib.util import find_spec

from thsub_engine._core.util.extras import require


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, by default with this process's arguments, and return its exit status."""
    try:
        for module in ("rich", "charset_normalizer"):
            if find_spec(module) is None:  # each is loaded only where it is needed
                require(module, "cli")
        from thsub_engine.cli.dispatch import run_command  # here, so that `sample` loads without the rest

        return run_command(sys.argv[1:] if arguments is None else arguments)
    except ModuleNotFoundError as error:
        print(f"thsub: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130  # as shells report SIGINT
