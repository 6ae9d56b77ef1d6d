"""Each interface beside what users would otherwise write, worst first: python -m benchmarks.versus.interfaces"""

import argparse
import os
import re
import subprocess
import sys
from time import perf_counter
from timeit import Timer

from benchmarks.workloads import WORKLOADS


def timed(call):
    start = perf_counter()
    result = call()
    return result, perf_counter() - start


def best_seconds(calls, first_times):
    """The calls take turns, so that a busy spell of the machine slows them alike. Slow ones take fewer."""
    timers = [Timer(call, "import gc; gc.enable()") for call in calls]
    repeats = [max(1, int(0.01 / seconds)) for seconds in first_times]
    turns = range(3 if sum(first_times) < 0.3 else 1)
    rounds = [[timer.timeit(n) / n for timer, n in zip(timers, repeats, strict=True)] for _ in turns]
    return [min(times) for times in zip(first_times, *rounds, strict=True)]


def import_share():
    """What importing the package adds, over NumPy's own import time."""
    command = [sys.executable, "-X", "importtime", "-c", "import numpy, thsub_engine"]
    reports = [subprocess.run(command, capture_output=True, text=True, check=True).stderr for _ in range(7)]
    numpy, ours = (
        min(int(re.search(rf"(\d+) \| {name}$", r, re.M)[1]) for r in reports) for name in ("numpy", "thsub_engine")
    )
    return ours / numpy


def measure(name, n):
    make, against, _ = WORKLOADS[name]
    calls = make(n)
    (ours, theirs), first_times = zip(*map(timed, calls), strict=True)
    if ours != theirs:
        raise SystemExit(f"{name}: the answers differ")
    return name, n, against, *best_seconds(calls, first_times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the jobs whose names hold one of these")
    parser.add_argument("--most-rows", type=int, default=sys.maxsize, metavar="N", help="leave out larger sizes")
    options = parser.parse_args()
    names = [name for name in WORKLOADS if any(word.lower() in name.lower() for word in options.words or [""])]
    if not names:
        parser.error("the jobs are:\n  " + "\n  ".join(WORKLOADS))
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # new processes load bytecode, as an installed package's do
    lines = [measure(name, n) for name in names for n in WORKLOADS[name][2] if n <= options.most_rows]
    print("| job | rows | against | engine, ms | times as fast |\n|---|--:|---|--:|--:|")
    for name, n, against, ours, theirs in sorted(lines, key=lambda line: line[4] / line[3]):
        print(f"| {name} | {n:,} | {against} | {float(f'{ours * 1e3:.3g}'):,g} | {theirs / ours:.2f} |")
    if not options.words:
        print(f"\nImporting thsub_engine adds {import_share():.2f} of NumPy's import time.")


if __name__ == "__main__":
    main()
