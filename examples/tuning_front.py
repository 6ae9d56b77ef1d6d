"""Keep the Pareto front of tuning trials, error against model size, while the trials are still running.

The model predicts a flight's arrival delay. Each worker thread pushes its own results.

    python examples/tuning_front.py --trials 200 --plot front.png
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Lock

import numpy as np

from thsub_engine import Engine, Skyline
from thsub_engine.cli.sample import load_flights

FRONT = Skyline(min=["units", "error"])


def delay_data() -> tuple[np.ndarray, np.ndarray]:
    flights = load_flights()
    hours = flights["departure"].astype(np.int64) / 3600
    inputs = np.column_stack([flights["dep_delay"], flights["distance"], flights["air_time"], hours % 24, hours])
    known = ~np.isnan(flights["arr_delay"] + inputs.sum(axis=1))
    inputs = inputs[known]
    return (inputs - inputs.mean(axis=0)) / inputs.std(axis=0), flights["arr_delay"][known]


def run_trial(number: int, inputs: np.ndarray, delays: np.ndarray) -> dict[str, float]:
    """Ridge regression on one random hidden layer, trained on even rows and tested on odd ones."""
    dice = np.random.default_rng(number)
    units, ridge = int(2 ** dice.uniform(2, 7)), 10 ** dice.uniform(-2, 4)
    hidden = np.maximum(inputs @ dice.normal(size=(inputs.shape[1], units)) + dice.normal(size=units), 0)
    train, test = hidden[::2], hidden[1::2]
    weights = np.linalg.solve(train.T @ train + ridge * np.eye(units), train.T @ delays[::2])
    return {"trial": number, "units": units, "ridge": ridge, "error": np.abs(test @ weights - delays[1::2]).mean()}


def tune(trials: int) -> Engine:
    engine, printing, data = Engine(key="trial"), Lock(), delay_data()
    engine.subscribe("front", FRONT)

    def work(number: int) -> None:
        outcome = run_trial(number, *data)
        with printing:  # the engine needs no lock; this one keeps the lines in the order of the pushes
            for delta in engine.push_one(outcome):
                for sign, rows in ("-", delta.left), ("+", delta.entered):
                    for row in rows:
                        print(f"{sign} trial {row['trial']}: {row['units']} units, off by {row['error']:.2f} minutes")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, range(trials)))
    return engine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="also draw the front")
    options = parser.parse_args()
    engine = tune(options.trials)
    print(engine.result("front"))
    if options.plot:
        from thsub_engine import plot

        plot.front(engine.rows(), engine.result("front"), FRONT).savefig(options.plot)


if __name__ == "__main__":
    main()
