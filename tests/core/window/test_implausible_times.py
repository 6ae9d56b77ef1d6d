"""One wrong time must not empty a window and make all later rows late."""

import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from thsub_engine import Engine, InputError, LateRowError, Match, TimeWindow
from thsub_engine.distributed import Cluster

NOW = datetime.now(UTC)
SECONDS = int(time.time())
HOUR = timedelta(hours=1)
FAR_OFF = datetime(2206, 3, 4, tzinfo=UTC)
HOURLY = TimeWindow("t", "1h", "1m")


@pytest.fixture(params=[Engine, lambda window: Cluster(2, window)], ids=["engine", "cluster"])
def watching(request):
    def make(window):
        engine = request.param(window)
        engine.subscribe("all", Match())
        return engine

    return make


@pytest.mark.parametrize("on_late", ["raise", "skip"])
@pytest.mark.parametrize(
    ("size", "unit", "good", "bad"),
    [
        ("1h", None, NOW, FAR_OFF),
        ("1h", None, NOW.replace(tzinfo=None), NOW.replace(tzinfo=None) + 25 * HOUR),
        ("1h", "s", SECONDS, SECONDS * 1000),
        (3600, "s", SECONDS, SECONDS + 25 * 3600),
        ("1h", "ns", SECONDS * 10**9, (SECONDS + 25 * 3600) * 10**9),
        (3600, None, SECONDS, SECONDS * 1000),
        (10, None, 5, 10_000_006),
    ],
    ids=["zoned", "naive", "milliseconds", "seconds", "nanoseconds", "no unit", "small numbers"],
)
def test_an_implausible_time_is_refused_and_the_stream_goes_on(watching, size, unit, good, bad, on_late):
    engine = watching(TimeWindow("t", size, size, unit=unit, on_late=on_late))
    engine.push([{"t": good}])
    with pytest.raises(InputError, match="max_jump") as caught:
        engine.push([{"t": good}, {"t": bad}])
    assert (type(caught.value), caught.value.row, caught.value.column) == (InputError, 1, "t")
    engine.push([{"t": good}])
    engine.finish()
    assert engine.result("all").tolist("_seq") == [0, 1]


@pytest.mark.parametrize("row", [0, 40, 199])
def test_an_implausible_time_is_found_anywhere_in_an_array(watching, row):
    times = np.full(200, SECONDS)
    times[row] *= 1000
    with pytest.raises(InputError, match=f"row {row}, .*machine's clock"):
        watching(TimeWindow("t", "1h", "1m", unit="s")).push({"t": times})


def test_real_times_may_jump_to_a_day_ahead_but_not_creep_past_it(watching):
    engine = watching(HOURLY)
    engine.push({"t": [datetime(1900, 1, 1, tzinfo=UTC), NOW + 23 * HOUR]})
    with pytest.raises(InputError, match="machine's clock"):
        engine.push({"t": [NOW + 26 * HOUR]})


def test_plain_numbers_may_jump_a_million_sizes(watching):
    engine = watching(TimeWindow("t", 10, 10))
    engine.push({"t": [10**15, 10**15 + 10**7, 10**15 + 2 * 10**7]})
    engine.finish()
    assert engine.result("all").tolist("_seq") == [2]


def test_a_stream_that_was_advanced_into_the_future_keeps_its_own_time(watching):
    engine = watching(HOURLY)
    engine.advance(FAR_OFF)
    engine.push({"t": [FAR_OFF, FAR_OFF + 20 * HOUR, FAR_OFF + 40 * HOUR]})
    with pytest.raises(InputError, match="a day past the greatest time"):
        engine.push({"t": [FAR_OFF + 70 * HOUR]})


@pytest.mark.parametrize("max_jump", [None, "100000d"])
def test_an_explicit_max_jump_replaces_the_default(watching, max_jump):
    engine = watching(TimeWindow("t", "1h", "1m", max_jump=max_jump))
    engine.push({"t": [NOW, FAR_OFF]})
    engine.finish()
    assert engine.result("all").tolist("t") == [FAR_OFF]


def test_a_very_late_row_points_at_the_time_that_set_the_clock(watching):
    engine = watching(TimeWindow("t", 60, 10))
    engine.push({"t": [SECONDS * 1000]})
    with pytest.raises(LateRowError, match=f"{SECONDS * 1000}.*max_jump") as caught:
        engine.push({"t": [SECONDS]})
    assert "on_late" not in str(caught.value)


def test_a_node_refuses_an_implausible_time_from_its_source():
    cluster = Cluster(2, HOURLY)
    with pytest.raises(InputError, match="machine's clock"):
        list(cluster.feed(lambda node, start: [{"t": [FAR_OFF if node else NOW]}][start:]))


@pytest.mark.parametrize("max_jump", ["auto", None, "2h", timedelta(0)])
def test_max_jump_survives_a_checkpoint(tmp_path, max_jump):
    window = TimeWindow("t", "1h", "1m", max_jump=max_jump)
    Engine(window).save(tmp_path / "state")
    assert Engine.load(tmp_path / "state").window == window


def test_a_format_1_checkpoint_gets_the_default_rule_and_keeps_its_rows():
    """Release 0.1.0 wrote the file, with its default window settings and two rows at FAR_OFF and an hour later."""
    engine = Engine.load(Path(__file__).parents[2] / "checkpoint" / "format_1" / "far_off.thsub")
    assert (engine.window, engine.stats().held) == (TimeWindow("t", "1d", "1m"), 2)
    with pytest.raises(InputError, match="max_jump"):
        engine.push({"t": [FAR_OFF + 1000 * HOUR]})
    engine.finish()
    assert engine.rows().tolist("t") == [FAR_OFF, FAR_OFF + HOUR]
