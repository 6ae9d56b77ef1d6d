"""Encodes a `Snapshot` as a manifest and blocks, and decodes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thsub_engine._core.errors import CheckpointError, QueryError, short_repr
from thsub_engine._core.output.changes import Changes
from thsub_engine._core.table.table import Table
from thsub_engine.checkpoint import deltas, objects, tables
from thsub_engine.checkpoint.container import BlockReader, BlockWriter, Form
from thsub_engine.queries.kinds import Query, query_from_dict
from thsub_engine.windows import CountWindow, TimeWindow, Window

FeedState = tuple[dict[str, Any], tuple[Table, NDArray[np.int64]] | None]

WINDOWS: dict[str, type[CountWindow | TimeWindow]] = {"count": CountWindow, "time": TimeWindow}


@dataclass(frozen=True)
class Snapshot:
    """All that a checkpoint holds. Operators are not in it, since they are rebuilt from the rows."""

    window: Window
    key: str | list[str] | None
    columns: tuple[str, ...] | None
    max_rows: int
    queries: dict[str, Query]
    announced: dict[str, float | None]  # the value that each sum last reported
    rows: Table  # this and the next three are as `_core.snapshot.take` gives them
    tie_breaks: NDArray[np.int64]
    flags: NDArray[np.uint8]
    facts: dict[str, Any]
    undelivered: Changes  # the deltas of a call that was cut short, which no call has returned yet
    meta: Any
    options: dict[str, Any] = field(default_factory=dict)  # as `EngineSettings.options`
    feed: FeedState | None = None  # as `Feed.state` gives it


def encode(snapshot: Snapshot, blocks: BlockWriter) -> Form:
    rows = snapshot.rows
    extras = {
        "the window": _window_form(snapshot.window),
        "a sum": snapshot.announced,
        "meta": checked_meta(snapshot.meta),
    }
    moved = np.flatnonzero(snapshot.tie_breaks != rows["_seq"])
    return {
        "key": snapshot.key,
        "declared": snapshot.columns,
        "max_rows": snapshot.max_rows,
        "facts": snapshot.facts,
        "queries": query_forms(snapshot.queries),
        "extras": objects.encode(list(extras.values()), blocks, list(extras).__getitem__),
        "flags": blocks.array(snapshot.flags),
        "moved": blocks.counts(moved),
        "places": blocks.counts(snapshot.tie_breaks[moved]),
        "columns": tables.encode(rows, blocks),
        "undelivered": deltas.encode(snapshot.undelivered, blocks),
        "options": snapshot.options,
        "feed": snapshot.feed and _feed_form(snapshot.feed, blocks),
    }


def decode(form: Form, blocks: BlockReader) -> Snapshot:
    flags = blocks.array(form["flags"], "u1")
    rows = tables.decode(form["columns"], len(flags), blocks)
    window, announced, meta = objects.decode(form["extras"], blocks)
    return Snapshot(
        window=None if window is None else _window(*window),
        key=form["key"],
        columns=None if form["declared"] is None else tuple(form["declared"]),
        max_rows=form["max_rows"],
        queries={name: query_from_dict(query) for name, query in form["queries"].items()},
        announced={name: None if value is None else float(value) for name, value in announced.items()},
        rows=rows,
        tie_breaks=_tie_breaks(rows["_seq"], form, blocks),
        flags=flags,
        facts=_checked_facts(form["facts"]),
        undelivered=deltas.decode(form.get("undelivered"), form["key"], blocks),
        meta=meta,
        options=form.get("options", {}),
        feed=form.get("feed") and _feed(form["feed"], blocks),
    )


def _feed_form(feed: FeedState, blocks: BlockWriter) -> Form:
    facts, tombstones = feed
    if tombstones is None:
        return facts
    keys, versions = tombstones
    return facts | {"gone_keys": tables.encode(keys, blocks), "gone_versions": blocks.array(versions.reshape(-1))}


def _feed(form: Form, blocks: BlockReader) -> FeedState:
    if type(form["stale"]) is not int or type(form["now"]) not in (int, type(None)):
        raise ValueError("the feed's time or counter is not a whole number")
    if "gone_keys" not in form:
        return form, None
    versions = blocks.array(form["gone_versions"], "i8").reshape(-1, 2)
    return form, (tables.decode(form["gone_keys"], len(versions), blocks), versions)


def _checked_facts(facts: Form) -> Form:
    """Check the shape of the clock and counters, which compiled code takes on trust."""
    clock = facts["clock"]
    # Format 1 has a pair for each column, of which the second is the mask.
    facts["columns"] = {name: mask[1] if type(mask) is list else mask for name, mask in facts["columns"].items()}
    seq, time = clock["setter"]
    numbers = [seq, time, clock["pushed"], facts["late"], facts["skipped"], facts["dominance_tests"]]
    numbers.append(facts.get("rejected", 0))
    numbers += [clock[name] for name in ("closed", "greatest", "horizon") if clock[name] is not None]
    if set(map(type, [*numbers, *facts["columns"].values()])) != {int}:
        raise ValueError("the clock or a counter is not a whole number")
    return facts


def _tie_breaks(seqs: NDArray[Any], form: Form, blocks: BlockReader) -> NDArray[np.int64]:
    """Decode each row's tie-break, which is its `_seq` unless the row is listed in "moved"."""
    moved = blocks.counts(form["moved"])
    tie_breaks = seqs.astype(np.int64, copy=len(moved) > 0)
    if len(moved):
        tie_breaks[moved] = blocks.counts(form["places"], len(moved))
    return tie_breaks


def _window_form(window: Window) -> tuple[str, Form] | None:
    if window is None:
        return None
    name = "count" if isinstance(window, CountWindow) else "time"
    settings = {own.name: getattr(window, own.name) for own in fields(WINDOWS[name])}
    if settings.get("max_jump", "") is None:
        settings["max_jump"] = "off"  # None is taken: in format 1 it was the default, which is now "auto"
    return name, {key: str.__str__(value) if isinstance(value, str) else value for key, value in settings.items()}


def _window(name: str, settings: Form) -> Window:
    if name == "time" and isinstance(max_jump := settings["max_jump"], str | None):
        settings["max_jump"] = {None: "auto", "off": None}.get(max_jump, max_jump)
    return WINDOWS[name](**settings)


def query_forms(queries: Mapping[str, Query]) -> Form:
    return {name: _query_form(name, query) for name, query in queries.items()}


def _query_form(name: str, query: Query) -> Form:
    try:
        return query.to_dict()
    except QueryError as error:
        raise CheckpointError(f"query {short_repr(name)}: {error}") from None


def checked_meta(meta: object) -> object:
    """Return a copy of a caller's `meta`, as a file will give it back."""
    try:
        return _plain(meta)
    except (TypeError, RecursionError) as error:
        raise CheckpointError(f"meta is not JSON ({error}); use text, numbers, lists and dicts") from None


def _plain(value: object) -> object:
    """Convert JSON-like data to the built-in types. Unlike `json`, keep tuples, and keys that are numbers."""
    if isinstance(value, dict) and not any(isinstance(key, tuple) for key in value):
        return {_plain(key): _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        return value.item()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    raise TypeError(f"it holds {short_repr(value)}")
