"""Each interface beside what users would otherwise write, worst first: python -m benchmarks.versus.interfaces [WORD]"""

import re
import subprocess
import sys
from timeit import Timer

from benchmarks.workloads import WORKLOADS


def best_seconds(calls):
    """The calls take turns, so that a busy spell of the machine slows them alike."""
    timers = [Timer(call, "import gc; gc.enable()") for call in calls]
    repeats = [max(1, int(0.03 / timer.timeit(1))) for timer in timers]
    rounds = [[timer.timeit(n) / n for timer, n in zip(timers, repeats, strict=True)] for _ in range(3)]
    return [min(times) for times in zip(*rounds, strict=True)]


def import_share():
    """What importing the package adds, over NumPy's own import time."""
    command = [sys.executable, "-X", "importtime", "-c", "import numpy, thsub_engine"]
    reports = [subprocess.run(command, capture_output=True, text=True, check=True).stderr for _ in range(7)]
    numpy, ours = (
        min(int(re.search(rf"(\d+) \| {name}$", r, re.M)[1]) for r in reports) for name in ("numpy", "thsub_engine")
    )
    return ours / numpy


def main(word=""):
    lines = []
    for name, (make, against, sizes) in WORKLOADS.items():
        for n in sizes if word in name else ():
            ours, theirs = make(n)
            if ours() != theirs():
                raise SystemExit(f"{name}: the answers differ")
            lines.append((name, n, against, *best_seconds([ours, theirs])))
    print("| job | rows | against | engine, ms | times as fast |\n|---|--:|---|--:|--:|")
    for name, n, against, ours, theirs in sorted(lines, key=lambda line: line[4] / line[3]):
        print(f"| {name} | {n:,} | {against} | {ours * 1e3:.3g} | {theirs / ours:.2f} |")
    print(f"\nImporting thsub_engine adds {import_share():.2f} of NumPy's import time.")


if __name__ == "__main__":
    main(*sys.argv[1:])
