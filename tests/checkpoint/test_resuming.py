"""A loaded engine goes on as the saved one would have."""

import gzip
import random
import re
import subprocess
import sys
from dataclasses import astuple
from datetime import datetime
from pathlib import Path

import pytest

from tests.checkpoint.payloads import spelled
from tests.checkpoint.stories import META, STORIES
from thsub_engine import (
    BoundedSum,
    Changes,
    CheckpointError,
    CountWindow,
    Engine,
    InputError,
    Match,
    QueryError,
    Skyline,
    TimeWindow,
    TopK,
)

FORMAT_1, FORMAT_2 = Path(__file__).with_name("format_1"), Path(__file__).with_name("format_2")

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
@pytest.mark.parametrize("folder", [FORMAT_1, FORMAT_2], ids=lambda folder: folder.name)
def test_files_of_each_format_open_and_go_on(folder, story):
    before, after = STORIES[story]
    loaded, unbroken = Engine.load(folder / f"{story}.thsub"), before()
    assert (loaded.meta, loaded.window, loaded.queries) == (META, unbroken.window, unbroken.queries)
    assert astuple(loaded.stats())[:4] == astuple(unbroken.stats())[:4]
    assert spelled(list(loaded.rows())) == spelled(list(unbroken.rows()))
    deltas, name = after(loaded), SHOWN_BY[story]
    assert deltas == after(unbroken)
    ends = [getattr(delta.end, "minute", delta.end) for delta in deltas]
    told = [(d.query, end, d.removed.tolist(name), d.added.tolist(name)) for d, end in zip(deltas, ends, strict=True)]
    assert told == CONTINUATIONS[story]


def test_a_file_of_format_2_keeps_what_that_format_added():
    engine = Engine.load(FORMAT_2 / "new_in_format_2.thsub")
    assert engine.window.max_jump is None
    assert [(row["id"], row["rare"]) for row in engine.rows() if row["rare"]] == [(7, "x")]
    assert [delta.added.tolist("id") for delta in engine.push([])] == [[199]]
    with pytest.raises(QueryError, match="title"):
        engine.subscribe("by title", TopK(1, max="title"))


def test_a_large_file_of_format_1_opens_and_its_checksum_is_verified(tmp_path):
    path, whole = tmp_path / "large", gzip.decompress((FORMAT_1 / "large.thsub.gz").read_bytes())
    path.write_bytes(whole)
    rows = Engine.load(path).rows()
    assert rows.tolist("x") == list(range(1000))
    assert all(rows.tolist(f"c{i}") == [i] * 1000 for i in range(140))
    path.write_bytes(whole[:600_000] + b"\1" + whole[600_001:])
    with pytest.raises(CheckpointError, match="checksum"):
        Engine.load(path)


def test_a_file_of_format_1_keeps_its_undelivered_deltas():
    changes = Engine.load(FORMAT_1 / "undelivered.thsub").push([])
    assert [(d.end, d.removed.tolist("id"), d.added.tolist("id")) for d in changes] == [
        (1, [], ["a"]),
        (2, ["a"], ["b"]),
    ]


@pytest.mark.parametrize("name", ["future", "max_jump"])
def test_a_file_of_format_1_keeps_rows_from_the_far_future(name):
    engine = Engine.load(FORMAT_1 / f"{name}.thsub")
    engine.advance(datetime(2206, 1, 1, 0, 4))
    assert (engine.rows().tolist("v"), engine.result("best").tolist("v")) == ([1, 2, 3], [3])


def test_a_file_of_format_1_keeps_its_max_jump():
    with pytest.raises(InputError, match="max_jump"):
        Engine.load(FORMAT_1 / "max_jump.thsub").push_one({"at": datetime(2206, 1, 1, 2), "v": 0})


def test_a_file_of_format_1_keeps_queries_and_values_that_are_now_refused():
    engine = Engine.load(FORMAT_1 / "awkward.thsub")
    assert list(engine.queries) == ["two columns", "max and min", "by title", "per tags", "branch", "stray", "unseen"]
    assert [(row["title"], row["tags"]) for row in engine.rows()] == [("Emma", ["x"]), (1984, "y")]
    answers = {name: engine.result(name).tolist("id") for name in ("two columns", "max and min", "branch", "stray")}
    assert answers == {"two columns": ["B", "A"], "max and min": ["A"], "branch": ["A"], "stray": []}
    with pytest.raises(QueryError, match="unseen"):
        engine.result("unseen")


@pytest.fixture(scope="module")
def resume():
    """The function that the manual gives for bringing clients back in step."""
    page = (Path(__file__).parents[2] / "docs/checkpoints.md").read_text()
    exec(re.search(r"^def resume.*?\n\n\n", page, re.M | re.S)[0], names := {"Engine": Engine})
    return names["resume"]


@pytest.mark.parametrize("window", [None, CountWindow(6, 2), TimeWindow("t", 6, 2)])
def test_the_manuals_way_brings_a_client_back_in_step_after_a_crash(resume, window, tmp_path):
    dice, engine = random.Random(0), Engine(window, key="id")
    rows = [{"id": dice.randrange(4), "t": t, "v": dice.randrange(9)} for t in range(200)]
    engine.subscribe_many(
        {"best": TopK(1, min="v"), "low": Match({"v": [0, 1]}), "sum": BoundedSum(None, of="v", within=3)}
    )
    for offset in range(0, len(rows), 10):
        # As if Ctrl-C had cut this push short, so that the file holds its deltas.
        engine._pipeline.overdue = engine.push(rows[offset : offset + 5]) or None
        engine.save(tmp_path / "state")
        engine, answers = resume(tmp_path / "state")
        client = {name: list(answer.select(set(answer.columns) - {"_rank"})) for name, answer in answers.items()}
        for delta in engine.push(rows[offset + 5 : offset + 10]):
            for row in delta.removed:
                client[delta.query].remove(row)
            client[delta.query] += delta.added
        for name, shown in client.items():
            column = "value" if name == "sum" else "_seq"
            assert sorted(row[column] for row in shown) == sorted(engine.result(name).tolist(column))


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
