"""Plans a job: turns queries as a user gives them into the engine's queries, its window, and the fields to read."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from thsub_engine import BoundedSum, Calendar, CountWindow, Query, QueryError, TimeWindow
from thsub_engine._core.errors import short_repr
from thsub_engine.cli.arguments.fields import FieldPlanner, for_engine, kind_of
from thsub_engine.cli.arguments.functions import parse_distances
from thsub_engine.cli.arguments.options import FEED_COLUMNS, OTHER_OPTIONS, StreamOptions
from thsub_engine.cli.arguments.specs import QuerySpec, bare_query, grouped_query, make_query
from thsub_engine.cli.arguments.syntax import parse_bound, parse_names, parse_number
from thsub_engine.cli.errors import UsageError
from thsub_engine.cli.reading.settings import FieldKind, InputField
from thsub_engine.queries.distances import BaseDistance
from thsub_engine.windows import TIME_UNITS


@dataclass(frozen=True)
class QueryJob:
    queries: dict[str, Query]
    window: TimeWindow | CountWindow | None
    key: list[str]
    fields: list[InputField]
    add: list[str]  # the fields that are added to their key's, and do not replace them
    settings: dict[str, Any]  # the engine's other ones that were given: the fields of a change feed, and `on_error`
    distances: dict[str, BaseDistance]  # by the names of their columns in the output
    now: Any  # the time by which rows expire, if it was given
    unit: str | None  # what expiry times count since 1970, if that was given
    names_queries: bool = False  # each row of an answer says which query it is from
    layers: bool = False  # write every layer of the one skyline, and not only the first
    representatives: int | None = None  # or write only so many of its rows

    @property
    def time(self) -> InputField | None:
        return next((field for field in self.fields if field.role == "time"), None)

    @property
    def skips_errors(self) -> bool:
        return self.settings.get("on_error") == "skip"

    def field(self, name: str) -> InputField:
        return next(field for field in self.fields if field.name == name)


def plan_job(
    specs: Mapping[str, QuerySpec], options: StreamOptions, *, readable_keys: bool = False, whole_input: bool = False
) -> QueryJob:
    """Make the engine's queries and window, and choose how to convert each column that they name.

    `readable_keys` keeps keys as text, for a plot or a state. `whole_input` says that all rows are at hand to be
    sorted, so that a time far ahead can make no other row late.
    """
    fields, key = FieldPlanner(), parse_names(options.key or (), "--key")
    distances = parse_distances(options.distance or ())
    specs = {name: spec.with_distances(distances) for name, spec in specs.items()}
    bare = {name: bare_query(name, spec) for name, spec in specs.items()}
    window = _planned_window(options, whole_input, bare, fields)
    _add_ranked(bare, distances, key, fields)
    settings, now = _feed_settings(options, bool(window), key, fields)
    for column in (column for query in bare.values() if query.over is None for column in query.per):
        fields.add(column, FieldKind.TEXT)
    readable_keys |= any(isinstance(query, BoundedSum) for query in bare.values())
    for column in key:
        fields.add(column, FieldKind.TEXT if readable_keys else FieldKind.IDENTITY, "key")
    added = _added_columns(options, bool(window), key, fields)
    queries = _queries(specs, bare, fields)
    add = _added_fields(added, fields)
    # A file of a feed may have no row that expires or deletes, or only rows that delete.
    optional = fields.by_name.keys() if "deleted" in settings else [settings.get("expires")]
    read = [replace(field, is_optional=name in optional and not field.role) for name, field in fields.by_name.items()]
    return QueryJob(queries, window, key, read, add, settings, distances, now, options.unit)


def _planned_window(
    options: StreamOptions, whole_input: bool, queries: Mapping[str, Query], fields: FieldPlanner
) -> TimeWindow | CountWindow | None:
    try:
        window = _window(options, whole_input)
    except QueryError as error:
        raise UsageError(in_terms_of_options(str(error).partition(": ")[2])) from error
    spans = [query.span for query in queries.values() if query.span is not None]
    if spans and window is None:
        raise UsageError("--span is the newest part of a window, so it also needs --size and --slide")
    if not isinstance(window, TimeWindow):
        return window
    kind = FieldKind.DATE if window.dated else FieldKind.NUMERIC_TIME
    if not (window.dated and any(isinstance(span, Calendar) and span.tz != "UTC" for span in spans)):
        fields.add(window.on, kind, "time")
        return window
    # Dates reach the engine without their zones, but for this copy. A calendar would take the others as local.
    fields.add(window.on, kind)
    return replace(window, on=fields.copy(window.on, FieldKind.INSTANT, role="time"))


def _add_ranked(
    queries: Mapping[str, Query], distances: Mapping[str, BaseDistance], key: list[str], fields: FieldPlanner
) -> None:
    """Plan the fields that queries over the input's rows rank by, and the coordinates of its distances."""
    for name, query in queries.items():
        if isinstance(query, BoundedSum) and query.weights and len(key) != 1:
            raise UsageError(f"{short_repr(name)} gives weights to keys; name their one column with --key")
        for column in query.ranked if query.over is None else ():
            if isinstance(column, str):
                fields.add(column, FieldKind.NUMBER if isinstance(query, BoundedSum) else FieldKind.RANKED)
    of_rows = [distance for query in queries.values() if query.over is None for distance in query.distances]
    of_groups = {distance for query in queries.values() if query.over for distance in query.distances}
    for distance in dict.fromkeys([*of_rows, *(each for each in distances.values() if each not in of_groups)]):
        fields.add_coordinates(distance)


def _feed_settings(
    options: StreamOptions, has_window: bool, key: list[str], fields: FieldPlanner
) -> tuple[dict[str, Any], Any]:
    """Return the engine's settings for a change feed and for errors, and the time in `--now`."""
    if options.on_error not in (None, "raise", "skip"):
        raise UsageError(f"--on-error {short_repr(options.on_error)}: give raise or skip")
    settings: dict[str, Any] = {"on_error": "skip"} if options.on_error == "skip" else {}
    for name in (name for name in FEED_COLUMNS if vars(options)[name] is not None):
        if has_window or not (key or name == "expires"):
            raise UsageError(f"--{name} {'' if name == 'expires' else 'needs --key and '}takes no window")
        kind = FieldKind.FLAG if name == "deleted" else FieldKind.RANKED
        settings[name] = fields.converted(vars(options)[name].strip(), kind, "version" if name == "version" else None)
    if options.now is not None and options.expires is None:
        raise UsageError("--now is the time by which rows expire, so it needs --expires")
    return settings, None if options.expires is None else _plan_expiry(options, settings["expires"], fields)


def _plan_expiry(options: StreamOptions, expires: str, fields: FieldPlanner) -> Any:
    """Plan the fields for the time by which rows expire, and return that time if it is fixed."""
    if sum(option is not None for option in (options.time, options.now, options.unit)) > 1:
        raise UsageError("--expires goes by one of --time, --now and, with --unit, this machine's clock")
    if options.time is not None:
        fields.converted(options.time.strip(), FieldKind.RANKED, "time")
    if options.unit is not None:
        if options.unit not in TIME_UNITS:
            raise UsageError(f"--unit {short_repr(options.unit)}: give s, ms, us or ns")
        fields.settle(expires, FieldKind.NUMBER)
    if options.now is None:
        return None
    if (now := parse_bound(options.now)) is None:
        raise UsageError(f"--now {short_repr(options.now)}: give a number, or a date such as 2026-03-14T10:00")
    kind, zoned = kind_of(expires, {"low": now})
    fields.settle(expires, kind)
    fields.expect_zone(expires, zoned)
    return for_engine(now)


def _added_columns(options: StreamOptions, has_window: bool, key: list[str], fields: FieldPlanner) -> list[str]:
    added = parse_names(options.add or (), "--add")
    if added and (has_window or not key):
        raise UsageError("--add keeps a total for each key, so it needs --key and takes no window")
    for column in added:
        fields.add(column, FieldKind.NUMBER)
        if column in key or fields.by_name[column].kind is not FieldKind.NUMBER:
            raise UsageError(f"--add: {short_repr(column)} cannot also be in --key or --per")
    return added


def _added_fields(added: list[str], fields: FieldPlanner) -> list[str]:
    copies = [field for field in fields.by_name.values() if field.column in added]
    if any(field.kind is not FieldKind.NUMBER for field in copies):
        raise UsageError("--add: a total is a number, so it cannot be read as text or as a date, and is never missing")
    return [field.name for field in copies]


def _queries(specs: Mapping[str, QuerySpec], bare: Mapping[str, Query], fields: FieldPlanner) -> dict[str, Query]:
    """Make the queries in terms of fields. Those over groups go last, since their columns may have any name."""
    queries = dict(bare)
    for name, spec in specs.items():
        if bare[name].over is None and (spec.order or spec.conditions):
            ordered = list(map(fields.ordered, spec.order))
            queries[name] = make_query(name, spec, fields.where(spec.conditions), ordered)
    for name, query in bare.items():
        if query.over is not None:
            queries[name] = grouped_query(name, specs[name], query, query.over, fields)
    return queries


def in_terms_of_options(message: str) -> str:
    """Reword a message of the engine's that names its arguments, which are the options' names too."""
    message = re.sub(r"Calendar\(unit='(\w+)', tz='([^']*)'\)", r"\1 --tz \2", message)
    return re.sub(r"\b([a-z_]+)=", _as_option, message)


def _as_option(argument: re.Match[str]) -> str:
    return f"--{argument[1].replace('_', '-')} "


def _window(options: StreamOptions, whole_input: bool) -> TimeWindow | CountWindow | None:
    given: dict[str, Any] = {
        name: value for name, value in vars(options).items() if value is not None and name not in OTHER_OPTIONS
    }
    if not given or (options.expires is not None and given.keys() <= {"time", "unit"}):
        return None
    if "size" not in given:
        raise UsageError(f"--{next(iter(given)).replace('_', '-')} describes a window, which also needs --size")
    given.setdefault("slide", given["size"])
    for name in given.keys() & {"size", "slide", "offset", "lateness", "max_jump"}:
        number = parse_number(given[name])
        given[name] = given[name] if number is None else number
    if "time" in given:
        if given.get("max_jump", "off" if whole_input else None) == "off":
            given["max_jump"] = None
        return TimeWindow(given.pop("time").strip(), **given)
    for name, value in given.items():
        if name not in ("size", "slide") or not isinstance(value, int):
            option = f"--{name.replace('_', '-')} {short_repr(value)}"
            raise UsageError(f"{option} needs --time COLUMN; without it, --size and --slide count rows")
    return CountWindow(**given)
