"""Reports on a plan: what it did over some ticks, and its description as a table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thsub_engine._core.errors import short_repr
from thsub_engine._core.util.extras import require
from thsub_engine.aggregators.descriptions import SubQuery
from thsub_engine.aggregators.series import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

HEADINGS = ("aggregator", "items", "bound", "staleness", "sumdiff/tick", "cancels", "messages/tick", "weights")
TERMS_SHOWN = 4


@dataclass(frozen=True, eq=False)
class Outcome:
    """The `reported` and `true` sums at each tick, and the `messages` from aggregators, first values included."""

    reported: Floats = field(repr=False)
    true: Floats = field(repr=False)
    messages: int
    predicted_messages: float
    within: float

    @property
    def worst_error(self) -> float:
        return float(np.abs(self.reported - self.true).max(initial=0.0))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the true sum, the reported sum, and the band around it that the true sum never leaves."""
        axes: Axes = ax or require("matplotlib.pyplot", "plot").subplots(figsize=(9, 4.5), layout="constrained")[1]
        ticks = np.arange(len(self.true))
        band = self.reported - self.within, self.reported + self.within
        axes.fill_between(ticks, *band, step="post", alpha=0.2, linewidth=0, label=f"reported ± {self.within:.4g}")
        axes.step(ticks, self.reported, where="post", color="C0", label="reported sum")
        axes.plot(ticks, self.true, color="black", linewidth=0.8, label="true sum")
        axes.set(xlabel="tick", ylabel="sum", title=f"{self.messages:,} messages in {len(ticks):,} ticks")
        axes.margins(x=0)
        axes.legend()
        return axes


class Forecast(NamedTuple):
    """One sub-query's statistics on the history. `sumdiff` and the `rate` of messages are for one tick."""

    sumdiff: float
    cancellation: float
    rate: float


def tabulate(subqueries: Sequence[SubQuery], forecasts: Sequence[Forecast]) -> str:
    rows = [HEADINGS, *map(_row, subqueries, forecasts), _total(subqueries, forecasts)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), terms]).rstrip()
        for name, *figures, terms in rows
    )


def _row(part: SubQuery, forecast: Forecast) -> tuple[str, ...]:
    figures = f"{part.bound:.4g}", f"{part.floor:.4g}", f"{forecast.sumdiff:.3g}", f"{forecast.cancellation:.0%}"
    return _label(part.aggregator.name), str(len(part.weights)), *figures, f"{forecast.rate:.3g}", _terms(part)


def _total(parts: Sequence[SubQuery], forecasts: Sequence[Forecast]) -> tuple[str, ...]:
    items = sum(len(part.weights) for part in parts)
    bound, floor = math.fsum(part.bound for part in parts), math.fsum(part.floor for part in parts)
    return "total", str(items), f"{bound:.4g}", f"{floor:.4g}", "", "", f"{sum(f.rate for f in forecasts):.3g}", ""


def _terms(part: SubQuery) -> str:
    terms = [f"{_label(item)}: {weight:.4g}" for item, weight in part.weights.items()]
    more = [f"and {len(terms) - TERMS_SHOWN} more"] if len(terms) > TERMS_SHOWN else []
    return ", ".join(terms[:TERMS_SHOWN] + more)


def _label(name: object) -> str:
    """A name for the table: a plain word as it is, and anything else quoted and escaped."""
    return name if isinstance(name, str) and name.isidentifier() else short_repr(name)
