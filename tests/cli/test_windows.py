"""Time windows, unsorted files, and going on from a state."""

import random
import tracemalloc
from pathlib import Path

import pytest

from thsub_engine import Engine
from thsub_engine.cli.reading import ordering, stream

any_pieces = pytest.mark.usefixtures("_any_pieces")


def events(seed, count=60, scale=1):
    rng, time, rows = random.Random(seed), -20, []
    for _ in range(count):
        time += rng.choice([0, 0, 1, 1, 2, 30])
        rows.append((time * scale, rng.choice("abcdef"), rng.randrange(4)))
    return rows


def table(rows):
    return "t,id,v\n" + "".join(f"{t},{key},{v}\n" for t, key, v in rows)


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
    rows = thsub("top 1 - --max v --time t --size 1ms --max-jump 2000d --emit answers", data).rows
    assert [(row["t"], row["_end"]) for row in rows] == [
        ("2026-01-01T00:00:00.500Z", "2026-01-01T00:00:00.501Z"),
        ("2030-01-01T00:00:00Z", "2030-01-01T00:00:00.001Z"),
    ]


@any_pieces
@pytest.mark.parametrize("emit", ["changes", "answers"])
def test_an_unsorted_file_gives_the_sorted_result(thsub, monkeypatch, emit):
    monkeypatch.setattr(ordering, "SORTED_BATCH_ROWS", 9)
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


RESUMED = [
    "top 2 FILE --max v --key id --time t --size 10 --slide 3",
    "top 2 FILE --max v --key id --time t --size 10 --slide 3 --lateness 5 --emit answers",
    "skyline FILE --max v --size 7 --slide 4 --emit answers",
    "top 2 FILE --max v --key id --emit changes",
    "sum FILE --of v --key id --within 2 --size 9 --slide 1",
]


@pytest.mark.parametrize("command", RESUMED)
@pytest.mark.parametrize("grows", [False, True], ids=["new files", "a growing file"])
def test_runs_with_a_state_add_up_to_one_run(thsub, command, grows):
    rows, found = events(4), []
    for start, stop in [(0, 17), (17, 18), (18, 18), (18, 60)]:
        found += thsub(
            f"{command} --state s" + " --finish" * (stop == 60), table(rows[0 if grows else start : stop])
        ).rows
    assert found == thsub(command, table(rows)).rows


def test_an_unsorted_file_that_grows_is_taken_once(thsub):
    command = "match FILE --time t --size 10 --state s"
    rows = [(5, "a", 0), (1, "b", 0)]
    assert thsub(command, table(rows)).rows == []
    assert "going on after row 2" in thsub(command, table([*rows, (3, "c", 0)])).err
    assert thsub(f"{command} --finish", table([*rows, (3, "c", 0), (2, "d", 0)])).column("id") == list("bacd")


@any_pieces
def test_a_mended_file_goes_on_at_its_bad_row(thsub):
    command, data = "match FILE --where 'v>0' --emit changes --state s", "id,v\na,1\nb,?\nc,1\n"
    assert '"a"' in thsub(command, data).out
    assert thsub(command, data.replace("?", "2")).column("id") == ["b", "c"]


def test_json_fields_may_change_between_runs(thsub):
    thsub("top 2 - --max v --state s", '{"v": 1, "old": [1]}')
    rows = thsub("top 2 - --max v --state s", '{"v": 2, "new": 2}').rows
    assert [(row["old"], row["new"]) for row in rows] == [(None, 2), ([1], None)]
    assert thsub("top 2 - --max v --state s", "").rows == rows


def test_a_state_that_does_not_fit_is_refused_and_kept(thsub):
    thsub("top 1 FILE --max v --state s", "id,v\na,1\n")
    saved = Path("s").read_bytes()
    assert thsub("top 2 FILE --max v --state s").refuses("another query")
    assert thsub("top 1 FILE --max v --size 5 --state s").refuses("another window")
    assert thsub("top 1 FILE --max v --key id --state s").refuses("another --key")
    assert thsub("top 1 FILE --max v --state s", "v,id\n2,b\n").refuses("'id, v'")
    assert Path("s").read_bytes() == saved
    assert thsub("top 1 FILE --max v --state FILE").refuses("rows.csv")
    assert thsub("top 1 FILE --max v --state nowhere/s").refuses("nowhere")
    Engine().save("other")
    assert thsub("top 1 FILE --max v --state other").refuses("not saved by this command")
