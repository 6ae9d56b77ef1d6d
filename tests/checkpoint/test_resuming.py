"""A loaded engine goes on as the saved one would have."""

import subprocess
import sys
from dataclasses import astuple
from pathlib import Path

import pytest

from tests.checkpoint.payloads import spelled
from tests.checkpoint.stories import META, STORIES
from thsub_engine import Changes, Engine, InputError, Skyline, TimeWindow, TopK

FORMAT_1 = Path(__file__).with_name("format_1")

# For each delta: its query, the minute or row at which its window ends, and what it removes and adds.
CONTINUATIONS = {
    "timed": [
        ("top", 4, ["a"], ["b"]),
        ("deals", 6, [], ["e"]),
        ("near", 6, [], ["d", "e"]),
        ("deals", 8, ["b"], ["f"]),
        ("deals", 12, ["e"], ["d"]),
        ("top", 12, ["b"], ["f"]),
        ("near", 12, ["e"], []),
        ("deals", 16, ["d"], []),
        ("near", 16, ["d"], []),
        ("deals", 18, ["f"], []),
        ("top", 18, ["f"], []),
    ],
    "counted": [
        ("band", 6, [0, 1], [2, 3, 4]),
        ("strong", 6, [0], [2]),
        ("band", 7, [2, 3, 4], [5, 6]),
        ("strong", 7, [2], [6]),
    ],
    "unwindowed": [("total", None, [30], [36])],
}
SHOWN_BY = {"timed": "id", "counted": "_seq", "unwindowed": "value"}


@pytest.mark.parametrize("story", STORIES)
def test_files_of_format_1_open_and_go_on(story):
    before, after = STORIES[story]
    loaded, unbroken = Engine.load(FORMAT_1 / f"{story}.thsub"), before()
    assert (loaded.meta, loaded.window, loaded.queries) == (META, unbroken.window, unbroken.queries)
    assert astuple(loaded.stats())[:4] == astuple(unbroken.stats())[:4]
    assert spelled(list(loaded.rows())) == spelled(list(unbroken.rows()))
    deltas, name = after(loaded), SHOWN_BY[story]
    assert deltas == after(unbroken)
    ends = [getattr(delta.end, "minute", delta.end) for delta in deltas]
    told = [(d.query, end, d.removed.tolist(name), d.added.tolist(name)) for d, end in zip(deltas, ends, strict=True)]
    assert told == CONTINUATIONS[story]


@pytest.mark.parametrize("story", STORIES)
def test_undelivered_changes_come_once_from_each_engine(story, tmp_path):
    before, after = STORIES[story]
    engine = before()
    undelivered = engine._pipeline.overdue = Changes.of(after(before()), engine.rows())
    engine.save(tmp_path / "state")
    Engine.load(tmp_path / "state").save(tmp_path / "state")
    for holder in engine, Engine.load(tmp_path / "state"):
        changes = holder.push([])
        assert list(changes) == list(undelivered)
        assert [delta.entered for delta in changes] == [delta.entered for delta in undelivered]
        assert spelled(list(changes.late)) == spelled(list(undelivered.late))
        assert not holder.push([])


RESUME = """
import sys
from thsub_engine import Engine
changes = Engine.load(sys.argv[1]).advance(100)
print([(delta.query, delta.end, list(delta.removed), list(delta.added)) for delta in changes])
"""


def test_save_in_mid_window_and_advance_in_a_new_process(tmp_path):
    engine = Engine(TimeWindow("t", 10, 5))
    engine.subscribe_many({"front": Skyline(min=["x", "y"]), "best": TopK(2, max="x")})
    assert engine.push([{"t": t, "x": t * 7 % 5, "y": t * 3 % 7} for t in range(13)])
    engine.save(tmp_path / "state")
    resumed = subprocess.check_output([sys.executable, "-c", RESUME, tmp_path / "state"], text=True)
    unbroken = [(delta.query, delta.end, list(delta.removed), list(delta.added)) for delta in engine.advance(100)]
    assert resumed == f"{unbroken}\n"
    assert unbroken[0][1] == 15


def test_a_finished_engine_stays_finished(tmp_path):
    engine = Engine()
    engine.finish()
    engine.save(tmp_path / "state")
    with pytest.raises(InputError, match="finish"):
        Engine.load(tmp_path / "state").push([{"x": 1}])
