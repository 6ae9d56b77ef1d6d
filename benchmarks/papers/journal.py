"""Keeps the finished runs of a long experiment, so that it can be stopped and taken up again."""

import json
import sys
import time


class Journal:
    """A run is a function and its arguments, known by their `repr`. With a `path`, each adds a line to that file."""

    def __init__(self, path=None):
        self._path = path
        lines = path.read_text().splitlines() if path and path.exists() else []
        self._entries = {entry["run"]: entry for entry in map(json.loads, lines)}

    def __contains__(self, run):
        return repr(run) in self._entries

    def __getitem__(self, run):
        return self._entries[repr(run)]["result"]

    def seconds(self):
        return sum(entry["seconds"] for entry in self._entries.values())

    def complete(self, function, runs):
        """Call `function(*run)` for each run that has no result yet."""
        missing = [run for run in dict.fromkeys(runs) if run not in self]
        for done, run in enumerate(missing):
            print(f"{len(missing) - done} to go: {run}", file=sys.stderr)
            started = time.perf_counter()
            entry = {"run": repr(run), "result": function(*run), "seconds": time.perf_counter() - started}
            self._entries[repr(run)] = entry
            if self._path:
                with self._path.open("a") as file:
                    file.write(json.dumps(entry) + "\n")
