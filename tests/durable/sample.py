"""Write a sample folder in the present format: python -m tests.durable.sample FOLDER

Those that have been committed are never written again: every later release must open them. Their test replays
`story`, so give a new sample a new story rather than change that one.
"""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.durable.story import compacting_often, create, make_call

SEED, STEPS, COMPACTED_AT = 0, 120, 50
TORN_BYTES = 40

if __name__ == "__main__":
    with TemporaryDirectory() as live, compacting_often(1 << 20), create(live) as engine:
        engine._journal.most_calls = COMPACTED_AT
        for step in range(STEPS):
            make_call(engine, step, SEED)
            engine._journal.wait_for_compaction()
        (log,) = Path(live).glob("*.log")
        end = len(log.read_bytes().rstrip(b"\0"))
        engine.push([{"id": "torn", "v": 0, "text": "x" * 2 * TORN_BYTES}])
        shutil.copytree(live, sys.argv[1], ignore=shutil.ignore_patterns("*.lock"))
    with Path(sys.argv[1], log.name).open("r+b") as file:
        file.truncate(end + TORN_BYTES)
