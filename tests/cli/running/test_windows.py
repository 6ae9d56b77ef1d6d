"""Time windows, and files that are not in order of time."""

import random
import tracemalloc
from pathlib import Path

import pytest

from tests.cli.samples import any_pieces, events, table
from thsub_engine.cli.reading import stream
from thsub_engine.cli.running import run


def listed(rows):
    return [(row["_end"], row["_seq"]) for row in rows]


@any_pieces
@pytest.mark.parametrize(("scale", "offset", "lateness"), [(1, 0, 0), (1, 2, 7), (0.5, 0, 0), (10**15, 1, 3)])
def test_every_window_has_its_whole_answer(thsub, scale, offset, lateness):
    rows, expected = events(1, scale=scale), []
    size, slide = 10 * scale, 3 * scale
    end = (-30 + offset) * scale
    while end - slide <= rows[-1][0]:
        inside = [(-v, seq) for seq, (t, _, v) in enumerate(rows) if end - size <= t < end]
        expected += [(end, seq) for _, seq in sorted(inside)[:2]]
        end += slide
    window = f"--size {size} --slide {slide} --offset {offset * scale} --lateness {lateness * scale}"
    assert listed(thsub(f"top 2 - --max v --time t {window} --emit answers", table(rows)).rows) == expected


@pytest.mark.parametrize("window", ["--size 7 --slide 4", "--time t --size 10s --slide 3s --unit s --lateness 4s"])
def test_the_changes_add_up_to_the_answers(thsub, window):
    rows = events(2)
    rows[10], rows[20] = rows[20], rows[10]
    command = f"top 2 - --max v --key id {window}" + " --on-late admit" * ("--time" in window)
    answers, changes = thsub(f"{command} --emit answers", table(rows)).rows, thsub(command, table(rows)).rows
    for end in {row["_end"] for row in answers + changes}:
        net = [sum(row["_op"] for row in changes if row["_end"] <= end and row["_seq"] == n) for n in range(len(rows))]
        assert sorted(row["_seq"] for row in answers if row["_end"] == end) == [n for n, op in enumerate(net) if op]


def test_zoned_times_and_a_gap_of_years(thsub):
    data = "t,v\n2026-01-01T01:00:00.5+01:00,1\n2030-01-01T00:00:00Z,2\n"
    rows = thsub("top 1 - --max v --time t --size 1ms --max-jump off --emit answers", data).rows
    assert [(row["t"], row["_end"]) for row in rows] == [
        ("2026-01-01T00:00:00.500Z", "2026-01-01T00:00:00.501Z"),
        ("2030-01-01T00:00:00Z", "2030-01-01T00:00:00.001Z"),
    ]


@any_pieces
@pytest.mark.parametrize("emit", ["changes", "answers"])
def test_an_unsorted_file_gives_the_sorted_result(thsub, monkeypatch, emit):
    monkeypatch.setattr(run, "SORTED_BATCH_ROWS", 9)
    rows = events(3)
    command = f"top 2 FILE --max v --key id --time t --size 10 --slide 2 --emit {emit}"
    for mixed in (random.Random(1).sample(rows, len(rows)), [*rows[1:], rows[0]]):
        assert thsub(command, table(mixed)).rows == thsub(command, table(sorted(mixed, key=lambda row: row[0]))).rows


@any_pieces
@pytest.mark.parametrize("emit", ["changes", "answers"])
@pytest.mark.parametrize(
    ("last", "words"),
    [("3,c,1", ["the time 3", "--lateness", "--on-late"]), ("900,c,1", ["--max-jump"]), ("13,c,x", ["'x'"])],
)
def test_a_pipe_writes_what_came_before_a_bad_row(thsub, emit, last, words):
    command = f"top 1 - --max v --time t --size 10 --max-jump 50 --emit {emit}"
    outcome = thsub(command, f"t,id,v\n1,a,1\n12,b,1\n{last}\n25,d,1\n")
    assert outcome.refuses("line 4", *words)
    assert outcome.out.count("\n") == outcome.out.count('"id": "a"') == 1


def test_late_rows_are_counted(thsub):
    assert "1 row came late" in thsub("top 1 - --max v --time t --size 10 --on-late skip", "t,v\n1,1\n12,1\n3,1\n").err


def test_memory_does_not_grow_with_a_sorted_file(thsub, monkeypatch):
    monkeypatch.setattr(stream, "PIECE_BYTES", 1 << 14)
    peaks = []
    for count in (100, 10_000, 50_000):
        Path("rows.csv").write_text(table((n, n, n % 1000) for n in range(count)))
        tracemalloc.start()
        assert thsub("top 1 FILE --max v --key id --time t --size 1000").rows
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


@pytest.mark.parametrize("emit", ["changes", "answers"])
@pytest.mark.parametrize(
    ("window", "times"), [("1h", ["2026-01-01", "2206-01-01", "2026-01-02"]), ("10", [1, 10**12, 20])]
)
def test_an_implausible_time_is_refused_only_where_it_would_make_rows_late(thsub, emit, window, times):
    command, data = f"match {{}} --time t --size {window} --emit {emit}", "t\n{}\n{}\n{}\n".format(*times)
    assert len({row["t"] for row in thsub(command.format("FILE"), data).rows}) == 3
    assert thsub(command.format("-"), data).refuses("line 3", "--max-jump off")
    assert thsub(command.format("FILE --state s"), data).refuses("line 3", "--max-jump off")
    assert thsub(command.format("- --max-jump off"), data).refuses("line 4", "has closed")
