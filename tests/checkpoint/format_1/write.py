"""How release 0.1.0 wrote the files here that `stories.py` does not describe. Kept as a record: never run it again."""

import gzip
import sys
import warnings
from datetime import datetime
from pathlib import Path

import numpy as np

from thsub_engine import Changes, CountWindow, Engine, Match, Skyline, TimeWindow, TopK

folder = Path(sys.argv[1])
warnings.simplefilter("ignore")

# Over 1 MiB, so that its checksum has two whole grids.
engine = Engine()
engine.push({"x": np.arange(1000.0)} | {f"c{i}": np.full(1000, float(i)) for i in range(140)})
engine.save(folder / "large.thsub")
(folder / "large.thsub.gz").write_bytes(gzip.compress((folder / "large.thsub").read_bytes(), mtime=0))
(folder / "large.thsub").unlink()

# Deltas that a call made and did not return.
engine = Engine(CountWindow(2, 1), key="id")
engine.subscribe("best", TopK(1, max="v"))
engine._pipeline.overdue = Changes.of(engine.push({"id": ["a", "b"], "v": [1, 2]}))
engine.save(folder / "undelivered.thsub")

# Times that later releases find implausible, with and without `max_jump`.
for name, max_jump in ("future", None), ("max_jump", "1h"):
    engine = Engine(TimeWindow("at", "1h", "1m", max_jump=max_jump))
    engine.subscribe("best", TopK(1, max="v"))
    engine.push([{"at": datetime(2206, 1, 1, 0, minute), "v": minute} for minute in (1, 2, 3)])
    engine.save(folder / f"{name}.thsub")

# Queries and values that later releases refuse, or treat differently.
engine = Engine(key="id")
engine.subscribe("two columns", TopK(2, max=["pts", "gd"]))
engine.subscribe("max and min", TopK(1, max="pts", min="gd"))
engine.subscribe("by title", TopK(1, max="title"))
engine.subscribe("per tags", Skyline(max="pts", per="tags"))
engine.subscribe("branch", Match({"branch": [None, 7]}))
engine.subscribe("stray", TopK(1, max="stray"))
engine.subscribe("unseen", TopK(1, max="unseen"))
engine.push([{"id": "A", "pts": 10, "gd": 1, "title": "Emma", "tags": ["x"], "branch": 7}])
engine.push([{"id": "B", "pts": 9, "gd": 8, "title": 1984, "tags": "y", "branch": 8}, {"id": "C", "stray": 1}])
engine.delete(["C"])
engine.save(folder / "awkward.thsub")
