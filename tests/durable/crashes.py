"""Kill a durable engine at random moments, and check what is left: python -m tests.durable.crashes COUNT [SEED]"""

import os
import signal
import sys
import time
import traceback
from collections import Counter
from itertools import count
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from tests.durable.story import Twin, compacting_often, create, make_call, state, state_in

KILLS_A_FOLDER = 20
STARTED, OPENED, RETURNED = b"s", b"o", b"r"


def work(folder, first_step, seed, sync, report):
    os.write(report, STARTED)
    engine = create(folder, sync)
    os.write(report, OPENED)
    for step in count(first_step):
        make_call(engine, step, seed)
        os.write(report, RETURNED)


def kill_one(folder, first_step, seed, random):
    """Start a child and kill it. Return what it had reported."""
    reading, report = os.pipe()
    sync, stage = random.random() < 0.5, random.choice([STARTED, OPENED, OPENED])
    if not (child := os.fork()):
        try:
            work(folder, first_step, seed, sync, report)
        except BaseException:
            traceback.print_exc()
        os._exit(1)
    os.close(report)
    with open(reading, "rb", buffering=0) as reports:
        heard = reports.read(1) + (reports.read(1) if stage == OPENED else b"")
        time.sleep(random.uniform(0, 0.03 if stage == OPENED else 0.008))
        os.kill(child, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL, "the child failed by itself"
        return heard + reports.readall()


def differences(found, wanted):
    return {part: (found[part], wanted[part]) for part in wanted if found[part] != wanted[part]}


def crash_folder(scratch, kills, seed):
    folder, twin, step, seen, random = scratch / "engine", Twin(), 0, Counter(), Random(seed)
    folder.mkdir()
    for _ in range(kills):
        reports = kill_one(folder, step, seed, random)
        for _ in range(reports.count(RETURNED)):
            make_call(twin, step, seed)
            step += 1
        is_compacting = len(list(folder.glob("*.log"))) > 1 or any(folder.glob(".*.saving"))
        seen["in opening" if OPENED not in reports else "in compaction" if is_compacting else "elsewhere"] += 1
        found = state_in(folder, scratch / "copy")
        if before := differences(found, state(twin)):
            make_call(twin, step, seed)
            step += 1
            seen["that kept the call under way"] += 1
            after = differences(found, state(twin))
            nearer = min(before, after, key=len)
            assert not after, f"seed {seed}: the folder has neither {step - 1} calls nor {step}: {nearer!r:.3000}"
    return seen + Counter(calls=step)


def crash(kills, first_seed=0):
    seen = Counter()
    with compacting_often():
        for seed, done in enumerate(range(0, kills, KILLS_A_FOLDER), first_seed):
            with TemporaryDirectory() as scratch:
                seen += crash_folder(Path(scratch), min(KILLS_A_FOLDER, kills - done), seed)
    return seen


if __name__ == "__main__":
    print("nothing was lost:", dict(crash(*map(int, sys.argv[1:]))))
