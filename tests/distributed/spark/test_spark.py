import math
import os
import re
import shutil
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from operator import itemgetter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.support.spark_session import local_spark
from tests.distributed import awkward
from tests.support import model
from thsub_engine import (
    All,
    BoundedSum,
    Count,
    CountDistinct,
    CountWindow,
    Desc,
    Distance,
    Engine,
    GroupBy,
    InputError,
    LimitError,
    Match,
    Max,
    Mean,
    Min,
    Not,
    QueryError,
    Range,
    Skyband,
    Skyline,
    Sum,
    TimeWindow,
    TopK,
    TopKDominating,
    evaluate,
)
from thsub_engine.cli.sample import load_flights
from thsub_engine.distributed import spark
from thsub_engine.distributed.spark import frames

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("spark")]

DELAYS = ["dep_delay", "arr_delay"]
PUNCTUAL = Distance(dict.fromkeys(DELAYS, 0))
ROUTES = GroupBy(
    ["origin", "dest"],
    where={"distance": Range(high=2000)},
    n=Count(),
    delay=Mean("dep_delay"),
    miles=Sum("distance"),
    first=Min("departure"),
    worst=Max("arr_delay"),
    flights=CountDistinct("flight"),
)
HOURLY = TimeWindow("departure", "1h", "1h", on_late="admit")


@pytest.fixture(scope="module")
def session():
    if not (shutil.which("java") or os.environ.get("JAVA_HOME") or os.environ.get("CI")):
        pytest.skip("Spark needs Java 17 or later, and there is none on PATH")
    # A zone with summer time shows any use of it on naive times. Short jobs start sooner without the second compiler.
    settings = {
        "spark.sql.session.timeZone": "Europe/Berlin",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
    }
    with local_spark(**settings) as started:
        yield started


@pytest.fixture(scope="module")
def flights():
    """In the order that ties go by."""
    columns = load_flights()
    table = pa.table(columns | {"departure": columns["departure"].astype("datetime64[us]")})
    table = pa.table({name: pa.array(table[name].to_numpy(), from_pandas=True) for name in table.column_names})
    return table.sort_by([(name, "ascending") for name in table.column_names])


@pytest.fixture(scope="module")
def frame(session, flights, tmp_path_factory):
    path = tmp_path_factory.mktemp("flights") / "flights.parquet"
    pq.write_table(flights, path)
    return session.read.parquet(str(path)).repartition(3).cache()


def bag(rows):
    """Rows in no order, without `_seq`. The text tells 1 from 1.0, and NaN from None."""
    return Counter(repr(sorted((name, value) for name, value in row.items() if name != "_seq")) for row in rows)


def collected(frame):
    return frame.toArrow().to_pylist()


def window_answers(query, table, window, until=None):
    """Each window's whole answer, by evaluating its rows on their own."""
    size, slide, offset = (timedelta(microseconds=window.ticks()[name] // 1000) for name in ("size", "slide", "offset"))
    rows = table.to_pylist()
    times = [row[window.on] for row in rows]
    origin = datetime(1970, 1, 1, tzinfo=times[0].tzinfo) + offset
    end, found = origin + ((min(times) - origin) // slide + 1) * slide, []
    while end <= (until or max(times) + size):
        inside = [row for row in rows if end - size <= row[window.on] < end]
        found += [{"_start": end - size, "_end": end, **row} for row in (evaluate(query, inside) if inside else ())]
        end += slide
    return found


def write_files(folder, tables, first=0):
    folder.mkdir(exist_ok=True)
    for number, table in enumerate(tables, first):
        pq.write_table(table, folder / f"{number}.parquet")
        os.utime(folder / f"{number}.parquet", (1e9 + number,) * 2)


def read_files(session, folder):
    return (
        session.readStream.schema(session.read.parquet(str(folder)).schema)
        .option("maxFilesPerTrigger", 1)
        .parquet(str(folder))
    )


@contextmanager
def session_zone(session, zone):
    before = session.conf.get("spark.sql.session.timeZone")
    session.conf.set("spark.sql.session.timeZone", zone)
    try:
        yield
    finally:
        session.conf.set("spark.sql.session.timeZone", before)


def drain(writer, checkpoint):
    writer.option("checkpointLocation", str(checkpoint)).trigger(availableNow=True).start().awaitTermination()


@pytest.mark.parametrize(
    "query",
    [
        Skyline(min=DELAYS, max="distance"),
        Skyband(3, min=DELAYS, per="origin", where={"dest": Not(["BOS", "DCA"])}),
        TopK(30, max="distance"),
        TopK(2, {"arr_delay": -1, "air_time": 0.1}, per=["origin", "dest"]),
        TopKDominating(10, min=DELAYS, max="distance"),
        TopKDominating(3, min=DELAYS, per="origin", where={"distance": Range(high=1000)}),
        TopKDominating(3, min=DELAYS, where={"dest": "nowhere"}),
        Match({"departure": Range(high=datetime(2013, 7, 8, 7)), "origin": "JFK"}),
        TopK(3, order_by=[Desc("dest"), PUNCTUAL], per="origin"),
        TopKDominating(10, min=[PUNCTUAL, "air_time"], where={PUNCTUAL: Range(high=30)}),
    ],
    ids=repr,
)
def test_a_frame_of_flights_gives_the_engines_answer(frame, flights, query):
    found, expected = collected(spark.evaluate(query, frame)), list(evaluate(query, flights))
    assert bag(found) == bag(expected)
    if not query.per and not isinstance(query, Match):
        assert [row["flight"] for row in found] == [row["flight"] for row in expected]


@pytest.mark.parametrize(
    "query",
    [
        Match(over=ROUTES),
        TopK(20, order_by=["flights", Desc("_seq")], where={"n": Range(low=2)}, over=ROUTES),
        TopKDominating(3, max=["n", "worst"], per="origin", over=ROUTES),
    ],
    ids=["match", "top-k", "dominating"],
)
def test_groups_of_flights_are_the_engines_to_the_bit(frame, flights, query):
    found, expected = spark.evaluate(query, frame), evaluate(query, flights)
    assert tuple(found.columns) == expected.columns
    assert bag(collected(found)) == bag(expected)


def test_paths_lead_into_structs_and_maps_and_lists_stand_for_their_elements(session):
    rows = [
        (0, (5.0, ["pool", "gym", "pool"]), {"stars": 3}),
        (1, (2.0, ["pool"]), {}),
        (2, None, None),
        (3, (1e16, ["pool", None]), {"stars": 4}),
        (4, (-1e16, ["pool"]), {"stars": 5}),
    ]
    frame = session.createDataFrame(rows, "id int, offer struct<price:double,tags:array<string>>, m map<string,int>")
    cheap = spark.evaluate(TopK(1, min="offer.price", where={"offer.tags": All("pool", "gym"), "m.stars": 3}), frame)
    assert cheap.columns == ["id", "offer", "m", "_score", "_rank"]
    assert [(row["id"], row["_score"]) for row in collected(cheap)] == [(0, -5.0)]
    tags = GroupBy("offer.tags", total=Sum("offer.price"), rated=Count("m.stars"))
    found = [tuple(row.values()) for row in collected(spark.evaluate(TopK(3, order_by="total", over=tags), frame))]
    assert found == [("gym", 5.0, 1, 1), ("pool", 7.0, 3, 2), (None, 1e16, 1, 3)]
    for query, words in (
        (Match({"offer.prize": 1}), "'offer.prize', which the stream does not have"),
        (Match(over=GroupBy("offer")), "name one of its fields"),
    ):
        with pytest.raises(QueryError, match=words):
            spark.evaluate(query, frame)


@pytest.mark.parametrize("most_candidates", [1000, 1])
def test_odd_names_values_and_groups_come_through(session, most_candidates, monkeypatch):
    monkeypatch.setattr(frames, "MOST_CANDIDATES", most_candidates)
    x, group = "a.b`; drop table t --", "G (x)"
    groups = [None, math.nan, 0.0, -0.0, 1.5]
    columns = {
        "c1": [2**53 + 1, None] * 10,
        x: [1.0, 2.0, None, math.nan, -math.inf, 3.0, 2.0] * 2 + [5.0] * 6,
        group: groups * 4,
        "g (X)": [Decimal("1.10")] * 20,
        "tags": [[n] for n in range(20)],
        "day": [date(2025, 3, 30)] * 20,
        "id": list(range(20, 0, -1)),
    }
    table = pa.table(columns)
    query = TopKDominating(2, min=x, per=group)
    found = spark.evaluate(query, session.createDataFrame(table).repartition(2), ties_by="id")
    expected = model.answer(query, [row | {"_seq": row["id"]} for row in table.to_pylist()])
    assert found.columns == [*columns, "_score", "_rank"]
    assert bag(collected(found.drop("_rank"))) == bag(row | {"_score": score} for row, score in expected)


def test_conditions_on_missing_values_float32_and_decimals(session):
    frame = session.createDataFrame(awkward.ROWS).repartition(2).cache()
    for query, ids in awkward.ANSWERS:
        assert sorted(row["id"] for row in collected(spark.evaluate(query, frame))) == ids, query


@pytest.mark.parametrize(("query", "words"), awkward.FAULTS + awkward.ENGINE_ONLY, ids=repr)
def test_a_query_on_lists_or_text_or_for_ranks_is_refused_before_any_job(session, query, words):
    with pytest.raises(QueryError, match=words):
        spark.evaluate(query, session.createDataFrame(awkward.ROWS))


def test_fdtopk_sees_one_reading_of_a_frame_that_differs_each_time(session):
    frame = session.range(1000).selectExpr("double(reflect('java.lang.Math', 'random')) AS x")
    found = collected(spark.evaluate(TopKDominating(10, max="x"), frame))
    assert [row["_score"] for row in found] == list(range(999, 989, -1))
    assert not frame.storageLevel.useMemory


def test_a_stream_merges_the_groups_of_its_panes_and_micro_batches(session, flights, tmp_path):
    query, window = TopK(4, max="n", over=ROUTES), TimeWindow("departure", "10h", "4h", on_late="admit")
    write_files(tmp_path / "in", [flights[:300], flights[300:1500]])
    answers = spark.evaluate_windows(query, read_files(session, tmp_path / "in"), window)
    drain(answers.writeStream.format("memory").queryName("routes"), tmp_path / "state")
    expected = window_answers(query, flights[:1500], window, flights["departure"][1499].as_py())
    assert bag(collected(session.table("routes"))) == bag(expected) != bag([])


def test_a_stream_of_flights_gives_each_window_once_across_a_restart(session, flights, tmp_path):
    query = Skyline(min=DELAYS, per="origin", where={"distance": Range(low=500)})
    window = TimeWindow("departure", "10h", "4h", offset="1h", lateness="30m", on_late="admit")
    for first, parts in (0, [flights[:1500], flights[1500:2500]]), (2, [flights[2500:4000]]):
        write_files(tmp_path / "in", parts, first)
        answers = spark.evaluate_windows(query, read_files(session, tmp_path / "in"), window)
        drain(answers.writeStream.format("parquet").option("path", str(tmp_path / "out")), tmp_path / "state")
    until = flights["departure"][3999].as_py() - timedelta(minutes=30)
    found = collected(session.read.parquet(str(tmp_path / "out")))
    assert bag(found) == bag(window_answers(query, flights[:4000], window, until))


def test_a_stream_restarted_with_another_query_or_window_is_refused_and_loses_nothing(session, tmp_path):
    def run(query, window):
        answers = spark.evaluate_windows(query, read_files(session, tmp_path / "in"), window)
        drain(answers.writeStream.format("parquet").option("path", str(tmp_path / "out")), tmp_path / "state")

    query, window = TopK(1, max="x"), TimeWindow("t", "1h", "1h", on_late="admit")
    write_files(tmp_path / "in", [pa.table({"t": [datetime(2025, 1, 1, 0, 30)] * 2, "x": [1, 2]})])
    run(query, window)
    # Without its mark this is a checkpoint of release 0.1.0, which the first query to open it adopts.
    key = session.read.format("statestore").load(str(tmp_path / "state")).schema["key"].dataType
    assert [field.dataType.simpleString() for field in key] == ["struct<start:timestamp,end:timestamp>", "bigint"]
    (mark,) = (tmp_path / "state").glob("thsub_query_*")
    mark.unlink()
    run(query, window)
    write_files(tmp_path / "in", [pa.table({"t": [datetime(2025, 1, 1, 5)], "x": [3]})], first=1)
    for other in (TopK(1, min="x"), window), (query, TimeWindow("t", "2h", "1h", on_late="admit")):
        # Spark 4.0 refuses another window by itself, before the first job.
        with pytest.raises(Exception, match=r"give a new checkpointLocation|STATE_STORE_KEY_SCHEMA_NOT_COMPATIBLE"):
            run(*other)
    run(query, TimeWindow("t", "60m", "60m", lateness="1m", on_late="admit"))
    assert [row["x"] for row in collected(session.read.parquet(str(tmp_path / "out")))] == [2]


def test_an_implausible_time_stops_a_stream_and_a_restart_that_filters_it_loses_nothing(session, tmp_path):
    def run(stream):
        answers = spark.evaluate_windows(Match(), stream, TimeWindow("t", "1h", "1h", on_late="admit"))
        drain(answers.writeStream.format("parquet").option("path", str(tmp_path / "out")), tmp_path / "state")

    start = datetime(2025, 1, 1)
    parts = {"t": [start, datetime(2206, 1, 1)], "x": [1, 0]}, {"t": [start, start + timedelta(1)], "x": [2, 3]}
    write_files(tmp_path / "in", map(pa.table, parts))
    with pytest.raises(Exception, match="ahead of this machine's clock"):
        run(read_files(session, tmp_path / "in"))
    run(read_files(session, tmp_path / "in").where("year(t) < 2100"))
    assert sorted(row["x"] for row in collected(session.read.parquet(str(tmp_path / "out")))) == [1, 2]


@pytest.mark.parametrize("zone", ["GMT+08:00", "PST", "Z"])
def test_the_sessions_zone_may_have_any_name_that_java_knows(session, zone):
    times = [datetime(2025, 1, 1, hour, tzinfo=UTC) for hour in range(4)]
    table = pa.table({"t": times, "x": [1, 1, 1, 0], "stops": [[{"at": time}] for time in times]})
    query = TopKDominating(1, max="t", where={"t": Range(high=times[2])})
    with session_zone(session, zone):
        found = collected(spark.evaluate(query, session.createDataFrame(table)))
    assert found == [table.to_pylist()[2] | {"_score": 2, "_rank": 1}]


def test_fdtopk_runs_on_each_window_of_a_stream(session, flights, tmp_path):
    query, window = TopKDominating(3, min=DELAYS), TimeWindow("departure", "1d", "12h", on_late="admit")
    write_files(tmp_path / "in", [flights[:3000]])
    calls = []
    stream = read_files(session, tmp_path / "in")
    drain(spark.for_each_window(query, stream, window, lambda found, _: calls.append(collected(found))), tmp_path / "s")
    assert len(calls) == 1
    assert bag(calls[0]) == bag(window_answers(query, flights[:3000], window, flights["departure"][2999].as_py()))


def test_a_late_row_joins_open_windows_and_a_filtered_row_moves_the_watermark(session, tmp_path):
    """The hours are those that Berlin skips."""
    query, window = TopK(5, max="x", where={"x": Range(low=0)}), TimeWindow("t", "2h", "1h", on_late="admit")
    at = [datetime(2025, 3, 30, hour, 30) for hour in range(9)]
    parts = [
        {"t": [at[1], at[2]], "x": [1, 2]},
        {"t": [at[2]], "x": [-1]},
        {"t": [at[1], at[0], at[8]], "x": [3, 4, -1]},
    ]
    write_files(tmp_path / "in", map(pa.table, parts))
    answers = spark.evaluate_windows(query, read_files(session, tmp_path / "in"), window)
    drain(answers.writeStream.format("memory").queryName("late"), tmp_path / "state")
    engine, expected, held = Engine(window), [], set()
    engine.subscribe("best", query)
    for delta in (delta for part in parts for delta in engine.push(part)):
        held = held - set(delta.removed.tolist("x")) | set(delta.added.tolist("x"))
        expected += [(delta.end, x) for x in held]
    assert sorted((row["_end"], row["x"]) for row in collected(session.table("late"))) == sorted(expected)
    assert (datetime(2025, 3, 30, 3), 3) in expected


def test_windows_of_a_plain_frame_with_zoned_times_before_1970(session):
    times = [datetime(1969, 12, 31, 22, tzinfo=UTC) + n * timedelta(minutes=13) for n in range(20)]
    table = pa.table({"t": times, "x": [n * 7 % 5 for n in range(20)]})
    query, window = TopKDominating(2, min="x"), TimeWindow("t", "90m", "1h", offset="-10m")
    found = collected(spark.evaluate_windows(query, session.createDataFrame(table), window))
    facts = itemgetter("_start", "_end", "t", "x", "_score", "_rank")
    assert sorted(map(facts, found)) == sorted(map(facts, window_answers(query, table, window)))


def test_a_row_without_a_time_fails_the_job(session):
    frame = session.createDataFrame([(date(2025, 1, 1), 1), (None, 2)], "t date, x int")
    with pytest.raises(Exception, match="InputError: a row has no time in column 't'"):
        spark.evaluate_windows(Match({}), frame, TimeWindow("t", "1d", "1d")).collect()


@pytest.mark.parametrize(
    ("query", "ties_by", "message"),
    [
        (Skyline(min="arr_dealy"), None, "'arr_dealy'.*'arr_delay'"),
        (Skyline(min="origin"), None, "began with text"),
        (Match({"origin": 3}), None, "compares the column 'origin'"),
        (TopK(1, max="distance"), "flihgt", "'flihgt'.*'flight'"),
        (BoundedSum(None, of="distance"), None, "on Spark"),
        (TopK(1, order_by="_seq"), None, "no order of arrival"),
        (Match(span="1h"), None, "no span="),
        (Match(over=GroupBy("origin", total=Sum("departure"))), None, "type of column 'departure'"),
        (TopK(1, max="n", over=ROUTES), "flight", "groups' rows do not have"),
    ],
)
def test_a_faulty_query_is_refused_before_any_job(frame, query, ties_by, message):
    with pytest.raises(QueryError, match=message):
        spark.evaluate(query, frame, ties_by=ties_by)


@pytest.mark.parametrize(
    ("window", "error", "message"),
    [
        (CountWindow(5, 5), QueryError, "must be a TimeWindow"),
        (TimeWindow("timestamp", 5, 5), QueryError, "must be a TimeWindow"),
        (TimeWindow("timestmp", "1h", "1h"), QueryError, "'timestmp'.*'timestamp'"),
        (TimeWindow("value", "1h", "1h"), QueryError, "convert it to a timestamp"),
        (TimeWindow("timestamp", "1h", "1h"), QueryError, "on_late='admit'"),
        (TimeWindow("timestamp", "1h", "1h", on_late="admit", max_jump="1d"), QueryError, "max_jump"),
        (TimeWindow("timestamp", "1ms", "1us", on_late="admit"), QueryError, "whole milliseconds"),
        (TimeWindow("timestamp", "1h", "1s", on_late="admit"), LimitError, "1,000 slides"),
    ],
)
def test_a_window_that_spark_cannot_keep_is_refused(session, window, error, message):
    with pytest.raises(error, match=message):
        spark.evaluate_windows(Skyline(min="value"), session.readStream.format("rate").load(), window)


def test_the_wrong_kind_of_frame_is_refused(session, frame, flights):
    query = Skyline(min="distance")
    with pytest.raises(InputError, match="Spark DataFrame"):
        spark.evaluate(query, flights)
    with pytest.raises(QueryError, match="needs a window"):
        spark.evaluate(Skyline(min="value"), session.readStream.format("rate").load())
    with pytest.raises(QueryError, match="needs a window"):
        spark.evaluate(Match(over=GroupBy("value")), session.readStream.format("rate").load())
    marked = session.readStream.format("rate").load().withWatermark("timestamp", "1 minute")
    with pytest.raises(QueryError, match="already has a watermark"):
        spark.evaluate_windows(Skyline(min="value"), marked, TimeWindow("timestamp", "1h", "1h", on_late="admit"))
    with pytest.raises(QueryError, match="needs a streaming frame"):
        spark.for_each_window(query, frame, HOURLY, print)


def test_the_manual_page_runs(session, flights, tmp_path):
    page = (Path(__file__).parents[3] / "docs" / "spark.md").read_text()
    blocks = re.findall(r"^```python spark\n(.*?)^```", page, re.M | re.S)
    assert len(blocks) == page.count("```python")
    times = flights["departure"].to_numpy()
    sample = flights.take(times.argsort()[:600])
    pq.write_table(sample, tmp_path / "flights.parquet")
    write_files(tmp_path / "arriving", [sample])
    names = {"session": session, "folder": tmp_path}
    try:
        exec("\n".join(blocks), names)
        for stream in session.streams.active:
            stream.processAllAvailable()
    finally:
        for stream in session.streams.active:
            stream.stop()
    assert names["best"].count() == 10
    assert session.read.parquet(str(tmp_path / "fronts")).count() > 0
