"""The command line against a bare `csv.reader` loop, and its memory against the input's length.

    python -m benchmarks.versus.cli [--rows N]

Both sides are whole processes, start-up included, and the best of three runs counts. The loop converts the columns
that the query names, and does nothing else. The command line also answers the query and writes the result.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

BARE_LOOP = """
import csv, sys
from datetime import datetime
def main(file):
    rows = csv.reader(file)
    next(rows)
    for row in rows:
        {convert}
main(sys.stdin if sys.argv[1] == "-" else open(sys.argv[1], newline=""))
"""
NUMBERS = "float(row[3]); float(row[4])"
TIMED = f"datetime.fromisoformat(row[0]); {NUMBERS}"
WINDOW = "--time time --size 1h --slide 10m"


class Case(NamedTuple):
    name: str
    shape: str
    command: str
    convert: str


CASES = [
    Case("skyline, time window", "plain", f"skyline FILE --min price --max rating {WINDOW}", TIMED),
    Case("skyline, time window, pipe", "plain", f"skyline - --min price --max rating {WINDOW}", TIMED),
    Case("top 5, key, time window", "plain", f"top 5 FILE --weights rating=40,price=-1 --key id {WINDOW}", TIMED),
    Case("top 5, count window", "plain", "top 5 FILE --weights rating=40,price=-1 --size 10000 --slide 1000", NUMBERS),
    Case("skyline per city, no window", "plain", "skyline FILE --min price --max rating --per city", NUMBERS),
    Case("skyline, quoted cells", "quoted", f"skyline FILE --min price --max rating {WINDOW}", TIMED),
    Case("skyline, 18 columns", "wide", f"skyline FILE --min price --max rating {WINDOW}", TIMED),
]


def write_offers(path: Path, rows: int, shape: str = "plain") -> None:
    """Offers in order of time, ten to a second."""
    import numpy as np

    rng = np.random.default_rng(7)
    note = '"quiet, with a ""view"""' if shape == "quoted" else "quiet"
    extra = 12 * (shape == "wide")
    with path.open("w") as file:
        file.write("time,id,city,price,rating,note" + "".join(f",x{n}" for n in range(extra)) + "\n")
        for start in range(0, rows, 100_000):
            count = min(100_000, rows - start)
            times = np.datetime64("2026-01-01T00:00:00") + np.arange(start, start + count) // 10
            numbers = (rng.integers(50_000, size=count), rng.uniform(20, 500, count), rng.uniform(1, 5, count))
            file.writelines(
                f"{when},h{key},city{key % 40},{price:.2f},{rating:.2f},{note}{f',{key}' * extra}\n"
                for when, key, price, rating in zip(
                    times.astype(str).tolist(), *(n.tolist() for n in numbers), strict=True
                )
            )


def run(arguments: list[str], path: Path) -> tuple[float, float]:
    """Seconds, and peak memory in MB."""
    started = time.perf_counter()
    feeder = subprocess.Popen(["cat", path], stdout=subprocess.PIPE) if "-" in arguments else None
    command = [sys.executable, *(str(path) if word == "FILE" else word for word in arguments)]
    process = subprocess.Popen(command, stdin=feeder and feeder.stdout, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(command)}")
    if feeder:
        feeder.wait()
    return time.perf_counter() - started, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def thsub(case: Case) -> list[str]:
    return ["-m", "thsub_engine.cli", *case.command.split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        # Modules load from bytecode, as those of an installed package do.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.setdefault("PYTHONPYCACHEPREFIX", folder)
        files = {shape: Path(folder, f"{shape}.csv") for shape in ("plain", "quoted", "wide", "long")}
        with ProcessPoolExecutor(1) as writer:  # a child's peak memory starts at its parent's, so this one stays small
            for shape, path in files.items():
                writer.submit(write_offers, path, options.rows * (4 if shape == "long" else 1), shape).result()
        print(f"{f'{options.rows:,} rows':32}{'thsub, s':>10}{'loop, s':>10}{'ratio':>8}")
        for case in CASES:
            loop = ["-c", BARE_LOOP.format(convert=case.convert), "FILE" if "FILE" in case.command else "-"]
            pairs = [[run(side, files[case.shape])[0] for side in (thsub(case), loop)] for _ in range(options.repeats)]
            ours, theirs = map(min, zip(*pairs, strict=True))
            print(f"{case.name:32}{ours:10.2f}{theirs:10.2f}{ours / theirs:8.2f}", flush=True)
        print(f"\n{'peak memory, MB':32}{'1x rows':>10}{'4x rows':>10}")
        for case in CASES[:5]:
            short, long = (run(thsub(case), files[shape])[1] for shape in ("plain", "long"))
            print(f"{case.name:32}{short:10.0f}{long:10.0f}", flush=True)


if __name__ == "__main__":
    main()
