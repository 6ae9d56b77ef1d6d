"""`thsub demo`: a week of flights through three standing queries, an hour at a time."""

import statistics
import time
import timeit
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Final

import numpy as np

from thsub_engine import Changes, Count, Delta, Engine, GroupBy, Skyline, Table, TimeWindow, TopK
from thsub_engine.cli.reading.blocks import Values
from thsub_engine.cli.sample import CREDIT, load_flights
from thsub_engine.cli.writing.display import Display, Frame
from thsub_engine.cli.writing.grid import LiveTable
from thsub_engine.cli.writing.values import Rows, iso_dates, plain_numbers

WINDOW: Final = TimeWindow("departure", size="12h", slide="1h")
QUERIES: Final = {
    "skyline": Skyline(min=["arr_delay"], max=["distance"]),
    "worst": TopK(2, max="dep_delay", per="origin"),
    "routes": TopK(3, max="flights", over=GroupBy(["origin", "dest"], flights=Count()), span="6h"),
}
TITLES: Final = {
    "skyline": "Skyline: no other flight went as far and arrived as early",
    "worst": "Top 2 for each airport: the longest departure delays",
    "routes": "Top 3 groups: the busiest routes of the last 6 hours",
}
SORTED_BY: Final = {"skyline": "distance", "worst": "origin", "routes": "_rank"}
SHOWN: Final = ("flight", "origin", "dest", "distance", "dep_delay", "arr_delay", "_seq")
SECONDS_A_WINDOW = 0.025  # on a terminal, so that the eye can follow
TIMED_REPLAYS: Final = 20


def run_demo() -> int:
    flights = load_flights()
    engine = _engine()
    tables = {name: LiveTable() for name in QUERIES}
    with closing(Display()) as display:
        display.write(f"{len(flights['flight']):,} flights from New York, in a 12-hour window that moves hourly\n\n")
        for end, changes in _replay(engine, flights):
            if display.is_terminal:
                display.draw(partial(_frame, engine, tables, end), at_once=True)
                time.sleep(SECONDS_A_WINDOW)
            elif line := "  ".join(filter(None, map(_change, changes))):
                display.write(f"{end}  {line}\n")
        display.close()
        if not display.is_terminal:
            display.write("".join(f"\n{line}" for line, _ in _frame(engine, tables, end, 120, 100)) + "\n")
        display.write(f"\nUnpaced, the engine replays this week at {_rows_a_second(flights):,.0f} rows a second.\n")
        display.write(f"Data: {CREDIT}\n")
    return 0


def _engine() -> Engine:
    engine = Engine(WINDOW)
    engine.subscribe_many(QUERIES)
    return engine


def _replay(engine: Engine, flights: dict[str, Values]) -> Iterator[tuple[str, Changes]]:
    """Each window's end, and what it changed."""
    times = flights["departure"]
    first, last = times[[0, -1]].astype("datetime64[h]")
    start = 0
    hour = np.timedelta64(1, "h")
    for end in np.arange(first + hour, last + 2 * hour, hour):
        stop = int(np.searchsorted(times, end))
        engine.push({name: values[start:stop] for name, values in flights.items()})
        yield f"{end.item():%a %d %b %Y %H:%M}", engine.advance(end)
        start = stop


def _change(delta: Delta) -> str:
    """Say which flights or routes entered and left an answer. It is empty if only a route's count changed."""
    sides = ("+", delta.entered), ("-", delta.left)
    names = [sign + (row.get("flight") or f"{row['origin']}>{row['dest']}") for sign, rows in sides for row in rows]
    return f"{delta.query}: {' '.join(names)}" if names else ""


def _frame(engine: Engine, tables: dict[str, LiveTable], end: str, width: int, height: int) -> Frame:
    lines = [(f"The window that ends on {end} holds {len(engine.rows()):,} flights", "bold cyan")]
    for name in reversed(QUERIES):
        answer = engine.result(name)
        order = np.argsort(answer[SORTED_BY[name]], kind="stable")
        room = max(height - len(lines) - 4, 1)
        lines += [("", ""), (TITLES[name], "cyan")]
        lines += tables[name].frame(_rows(answer.take(order[:room])), len(answer), width)
    return lines


def _rows(table: Table) -> Rows:
    if "departure" not in table.columns:
        return {name: plain_numbers(table[name]) for name in ("_rank", "origin", "dest", "flights")}
    departures = [str(moment)[11:16] for moment in iso_dates(table["departure"], zoned=False)]
    return {"time": departures} | {name: plain_numbers(table[name]) for name in SHOWN}


def _rows_a_second(flights: dict[str, Values]) -> float:
    """The same window and queries, with the week pushed as one batch."""

    def replay() -> None:
        engine = _engine()
        engine.push(flights)
        engine.finish()

    return len(flights["flight"]) / statistics.median(timeit.repeat(replay, number=1, repeat=TIMED_REPLAYS))
