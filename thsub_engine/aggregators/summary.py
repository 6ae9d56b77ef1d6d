"""A plan as a table."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from thsub_engine._core.errors import short_repr
from thsub_engine.aggregators.descriptions import SubQuery

HEADINGS = ("aggregator", "items", "bound", "staleness", "sumdiff/tick", "cancels", "messages/tick", "weights")
TERMS_SHOWN = 4


class Forecast(NamedTuple):
    """What the history says of one sub-query. `sumdiff` and the `rate` of messages are for one tick."""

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
    """Plain words as they are, and anything else escaped."""
    return name if isinstance(name, str) and name.isidentifier() else short_repr(name)
