"""A million seeded random calls against the model. Each seed is one stream, so a range of seeds is a part of the run.

A call is counted once, though the model and two engines each make it, and every answer is read after it.
"""

import argparse
import faulthandler
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from random import Random
from time import monotonic

from tests.support import calendars, feeds
from tests.support.inputs import LARGE, LONG, MEDIUM, SMALL
from tests.support.machine import play

SCALES = [LARGE, *[MEDIUM] * 7, *[LONG] * 2, *[SMALL] * 190]  # seeds take these in turn
SEEDS = 46 * len(SCALES)
SEEDS_A_FEED = 5  # one seed in this many plays a change feed too; it is odd, so that feeds get both block sizes
SEEDS_A_CALENDAR = 25  # likewise for a stream with calendars


def play_seed(seed):
    try:
        counts = play(Random(seed), SCALES[seed % len(SCALES)])
        if seed % SEEDS_A_FEED == 0:
            feeds.play(seed)
            counts["feeds"] += 1
        if seed % SEEDS_A_CALENDAR == 0:
            calendars.play(seed)
            counts["calendars"] += 1
        return counts
    except Exception as error:
        error.add_note(f"to see it again: python -m tests.soak {seed} {seed + 1}")
        raise


def soak(seeds, processes):
    counts, start = Counter(), monotonic()
    with ProcessPoolExecutor(processes, initializer=faulthandler.enable) as pool:
        for seed, made in zip(seeds, pool.map(play_seed, seeds), strict=True):
            counts += made
            if (seed + 1) % len(SCALES) == 0 or seed == seeds[-1]:
                print(f"seeds {seeds[0]} to {seed}: {counts['calls']:,} calls agree, in {monotonic() - start:.0f} s")
                sys.stdout.flush()
    print(", ".join(f"{name} {count:,}" for name, count in counts.most_common()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("first", type=int, nargs="?", default=0, help="the first seed")
    parser.add_argument("stop", type=int, nargs="?", default=SEEDS, help="the seed after the last (%(default)s)")
    parser.add_argument("--processes", type=int, help="by default, one for each core")
    options = parser.parse_args()
    soak(range(options.first, options.stop), options.processes)
