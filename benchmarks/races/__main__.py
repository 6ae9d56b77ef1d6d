"""Race the engine against hand-tuned peers, one thread each, and print its rate over the fastest peer's.

With no part named it runs them all. The chart is redrawn when every family has run. The exit status is 1 if a target
is missed; towards a family's target no case counts for more than three times that target.
"""

import argparse
import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean

FAMILY_NAMES = ["skyline", "sliding", "dominating", "top-k", "match", "one-row"]
PARTS = [*FAMILY_NAMES, "further", "drawn", "growth", "threads"]
PACKAGES = ["numpy", "numba", "moocore", "paretoset", "faiss-cpu", "ncls", "superintervals"]
CHART = Path(__file__).parents[2] / "docs/img/races.svg"


def main():
    options = _parse()
    # BLAS and OpenMP read these as they load, so nothing that uses them is imported any sooner.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", THSUB_NUM_THREADS="1")
    from benchmarks.races import cases, chart, checks, drawn

    print(platform.machine(), f"Python {platform.python_version()}", *(f"{p} {version(p)}" for p in PACKAGES), sep=", ")
    parts = options.parts or ([] if options.data else PARTS)
    results = _race({name: cases.FAMILIES[name] for name in FAMILY_NAMES if name in parts}, options.seed)
    if len(results) == len(FAMILY_NAMES):
        chart.draw(results, options.chart)
    if "further" in parts:
        results += _race(cases.FURTHER, options.seed, "further ")
    if "drawn" in parts:
        results += _race(drawn.families(options.seed), options.seed, "drawn ")
    if options.data:
        results += _race(cases.families_on(_read(options)), options.seed, f"{options.data.name} ")
    met = [check() for part, check in [("growth", checks.growth), ("threads", checks.two_threads)] if part in parts]
    return not all(met + [_meets_target(family, ratios) for family, ratios in results])


def _parse():
    parser = argparse.ArgumentParser("python -m benchmarks.races", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--data", type=Path, help="a Parquet file to race on; rows with a missing value are left out")
    parser.add_argument("--min", nargs="+", default=[], metavar="COLUMN", help="of --data; by default all its numbers")
    parser.add_argument("--max", nargs="+", default=[], metavar="COLUMN", help="of --data")
    parser.add_argument("--chart", type=Path, default=CHART, help="an .svg or .png file; by default the README's")
    parser.add_argument("--seed", type=int, default=1, help="of the data, and of which cases are drawn")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is named {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    return options


def _read(options):
    import pandas as pd

    table = pd.read_parquet(options.data)
    table = table[options.min + options.max] if options.min or options.max else table.select_dtypes("number")
    signs = [-1 if name in options.max else 1 for name in table]
    return (table.dropna().to_numpy(float) * signs).copy(order="C")


def _race(families, seed, prefix=""):
    results = []
    for name, family in families.items():
        ratios = [_run_case(*case, seed=seed) for case in family.cases]
        results.append((family, ratios))
        print(
            f"{prefix}{name}: mean {geometric_mean(ratios):.1f}x, capped {_capped_mean(family, ratios):.1f}x "
            f"(target {family.target}x), worst {min(ratios):.1f}x (floor {family.floor}x)",
            "" if _meets_target(family, ratios) else "MISSED",
            end="\n\n",
        )
    return results


def _run_case(race, *arguments, seed):
    ours, theirs = race(*arguments, seed)
    label = " ".join(getattr(part, "__name__", str(part)) for part in (race, *arguments))
    print(f"{label:60} peer {theirs:12,.0f}  engine {ours:13,.0f} rows/s {ours / theirs:7.1f}x", flush=True)
    return ours / theirs


def _capped_mean(family, ratios):
    return geometric_mean(min(ratio, 3 * family.target) for ratio in ratios)


def _meets_target(family, ratios):
    return _capped_mean(family, ratios) >= family.target and min(ratios) >= family.floor


if __name__ == "__main__":
    sys.exit(main())
