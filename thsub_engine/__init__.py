"""Exact top-k and skyline deltas over windows of a stream."""

from thsub_engine._core.errors import (
    CheckpointError,
    InputError,
    LateRowError,
    LimitError,
    QueryError,
    QueryWarning,
    ThsubError,
)
from thsub_engine._core.intervals.interval_index import IntervalIndex
from thsub_engine._core.output.changes import Changes
from thsub_engine._core.output.delta import Delta
from thsub_engine._core.table.table import Table
from thsub_engine.engine import Engine, Stats
from thsub_engine.oneshot import evaluate, representatives, skyband, skyline, skyline_layers, top_k_dominating
from thsub_engine.queries.conditions import All, Not, Range
from thsub_engine.queries.distances import Distance, GeoDistance
from thsub_engine.queries.groups import Count, CountDistinct, GroupBy, Max, Mean, Min, Sum
from thsub_engine.queries.kinds import (
    BoundedSum,
    Leaderboard,
    Match,
    Query,
    Skyband,
    Skyline,
    TopK,
    TopKDominating,
    query_from_dict,
)
from thsub_engine.queries.order import Desc
from thsub_engine.queries.spans import Calendar
from thsub_engine.windows import CountWindow, TimeWindow

__version__ = "0.1.0"

__all__ = [
    "All",
    "BoundedSum",
    "Calendar",
    "Changes",
    "CheckpointError",
    "Count",
    "CountDistinct",
    "CountWindow",
    "Delta",
    "Desc",
    "Distance",
    "Engine",
    "GeoDistance",
    "GroupBy",
    "InputError",
    "IntervalIndex",
    "LateRowError",
    "Leaderboard",
    "LimitError",
    "Match",
    "Max",
    "Mean",
    "Min",
    "Not",
    "Query",
    "QueryError",
    "QueryWarning",
    "Range",
    "Skyband",
    "Skyline",
    "Stats",
    "Sum",
    "Table",
    "ThsubError",
    "TimeWindow",
    "TopK",
    "TopKDominating",
    "evaluate",
    "query_from_dict",
    "representatives",
    "skyband",
    "skyline",
    "skyline_layers",
    "top_k_dominating",
]
