"""Draw a week of New York flights: a front, a front in four columns, and a ranking over time.

python examples/flight_pictures.py FOLDER
"""

import argparse
from pathlib import Path

from thsub_engine import Engine, Range, Skyline, TimeWindow, TopK, plot
from thsub_engine.cli.sample import load_flights


def draw(folder: Path) -> None:
    flights = load_flights()

    week = Engine()
    week.push(flights)
    fronts = {
        "front": Skyline(min="air_time", max="distance", where={"distance": Range(high=1200)}),
        "parallel": Skyline(min=["dep_delay", "arr_delay", "air_time"], max="distance", where={"dest": "ORD"}),
    }
    week.subscribe_many(fronts)
    for name, query in fronts.items():
        plot.front(week.rows(), week.result(name), query).savefig(folder / f"{name}.png")

    day = Engine(TimeWindow("departure", size="24h", slide="3h"))
    day.subscribe("longest delays of the last day", TopK(5, max="dep_delay"))
    plot.ranking(day.push(flights), label="flight").savefig(folder / "ranking.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    draw(parser.parse_args().folder)
