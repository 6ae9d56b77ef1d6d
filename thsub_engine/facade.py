"""What `Engine`, `Cluster` and `evaluate` have in common: the settings, and the checks of a caller's arguments."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from operator import index
from typing import Any, Self

from thsub_engine import ingest
from thsub_engine._core.errors import InputError, LimitError, QueryError, UnknownQueryError, did_you_mean, short_repr
from thsub_engine._core.limits import MAX_QUERIES, MAX_ROWS, OUTPUT_NAMES
from thsub_engine._core.pipeline.pipeline import Pipeline
from thsub_engine._core.table import scalars
from thsub_engine._core.window.clock import Clock
from thsub_engine.queries.kinds import BoundedSum, Names, Query, TopKDominating, checked_count, column_names
from thsub_engine.windows import CountWindow, TimeWindow, Window

FEED_OPTIONS = "version", "deleted", "expires"
OPTIONS = *FEED_OPTIONS, "on_error"


@dataclass(frozen=True)
class EngineSettings:
    """The arguments that an engine or a cluster is made with. The defaults hold every row that is pushed."""

    window: Window = None
    key: tuple[str, ...] = ()
    columns: tuple[str, ...] | None = None
    max_rows: int = MAX_ROWS
    key_is_listed: bool = True  # `key=` was a list, so even a key of one column may be given as a tuple
    version: str | None = None
    deleted: str | None = None
    expires: str | None = None
    on_error: str = "raise"

    @classmethod
    def checked(cls, window: Window, key: Names, columns: Names, max_rows: int, **options: Any) -> Self:
        """Make the settings from a caller's arguments. `options` are those named in `OPTIONS`."""
        if window is not None and not isinstance(window, CountWindow | TimeWindow):
            raise QueryError(f"window={short_repr(window)}; give a CountWindow, a TimeWindow or None")
        key_columns = column_names(key, "key")
        declared = None if columns is None else _declared_columns(columns)
        max_rows = checked_count(max_rows, "max_rows", MAX_ROWS)
        for name in (*key_columns, *([window.on] if isinstance(window, TimeWindow) else [])):
            if declared is not None and name not in declared:
                raise QueryError(f"column {short_repr(name)} is not in columns={did_you_mean(name, declared)}")
        settings = cls(window, key_columns, declared, max_rows, not isinstance(key, str), **options)
        _check_options(settings)
        return settings

    @property
    def options(self) -> dict[str, Any]:
        """Those of `OPTIONS` that differ from their defaults."""
        return {name: value for name in OPTIONS if (value := getattr(self, name)) != getattr(EngineSettings, name)}

    def new_pipeline(self) -> Pipeline:
        clock, feed = self.window.clock() if self.window else Clock(), (self.version, self.deleted, self.expires)
        pipeline = Pipeline(clock, self.key, self.columns, self.max_rows, None if feed == (None,) * 3 else feed)
        pipeline.skips_errors = self.on_error == "skip"
        return pipeline

    def read_keys(self, keys: Iterable[Any]) -> list[Any]:
        """Check and list the keys of a deletion."""
        return ingest.read_keys(keys, self.key, self.key_is_listed)

    def read_key(self, key: Any) -> Any:
        """Check a key whose row is asked for."""
        if (type(key) is str or type(key) is int) and len(self.key) == 1:
            return key
        if not self.key:
            raise InputError("a row can be looked up only by key; make the engine with key=")
        return ingest.read_key(key, self.key, self.key_is_listed)


def _check_options(settings: EngineSettings) -> None:
    if not isinstance(settings.on_error, str) or settings.on_error not in ("raise", "skip"):
        raise QueryError(f"on_error={short_repr(settings.on_error)}; give 'raise' or 'skip'")
    for option in FEED_OPTIONS:
        if (name := getattr(settings, option)) is not None and (problem := _feed_problem(settings, option, name)):
            raise QueryError(f"{option}={short_repr(name)}{problem}")


def _feed_problem(settings: EngineSettings, option: str, name: object) -> str | None:
    if type(name) is not str:
        return "; give the name of one column"
    if settings.window is not None:
        return " needs an engine without a window"
    if not settings.key and option != "expires":
        return " needs key="
    if name in OUTPUT_NAMES:
        return " is a name that the output uses; choose another"
    if settings.columns is not None and name not in settings.columns:
        return f" is not in columns={did_you_mean(name, settings.columns)}"
    if name in settings.key and option != "expires":
        return " is in the key; give another column"
    if option == "deleted" and name in (settings.version, settings.expires):
        return " is the column of version= or expires= too; give another"
    return None


def _declared_columns(columns: Names) -> tuple[str, ...]:
    listed = columns if isinstance(columns, str) or not isinstance(columns, Iterable) else list(columns)
    names = column_names(listed, "columns")
    if not names or (isinstance(listed, list) and len(listed) > len(names)):
        raise QueryError(f"columns={short_repr(listed)}; name each of the stream's columns once")
    if reserved := OUTPUT_NAMES.intersection(names):
        raise QueryError(f"columns: {min(reserved)!r} is a name that the output uses; choose another")
    return names


def checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise QueryError(f"a query's name must be text, not {short_repr(name)}")
    return name


def registered_query(name: str, registered: Mapping[str, Query]) -> Query:
    """Look a query up by a name that a caller gave."""
    if checked_name(name) not in registered:
        raise UnknownQueryError(f"no query is named {short_repr(name)}{did_you_mean(name, registered)}")
    return registered[name]


def checked_queries(queries: Mapping[str, Query], key: tuple[str, ...]) -> dict[str, Query]:
    """Check and copy the argument of `subscribe_many`."""
    if not isinstance(queries, Mapping):
        raise QueryError(f"{short_repr(queries)} is not a mapping of names to queries")
    check_query_count(len(queries))
    copied = dict(queries)
    for name, query in copied.items():
        check_query(checked_name(name), query, key)
    return copied


def check_query(name: str | None, query: Query, key: tuple[str, ...]) -> None:
    """Raise unless this is a query that an engine with this key can answer. `evaluate`'s query has no name."""
    problem = None
    if not isinstance(query, Query):
        advice = ", and then the rows" if name is None else ""
        problem = f"is {short_repr(query)}; give a Skyline, a TopK or another query{advice}"
    elif query.over is not None and isinstance(query, TopKDominating) and query.distances:
        problem = "is a TopKDominating over groups, which cannot rank by a distance; use a Skyband or a TopK"
    elif isinstance(query, BoundedSum) and query.weights is not None:
        if not key:
            problem = "weighs keys, so it needs an Engine with key="
        for weighed in query.weights if len(key) > 1 else ():
            if not isinstance(weighed, tuple) or len(weighed) != len(key):
                problem = f"weighs {short_repr(weighed)}; give tuples like {short_repr(key)}"
                break
    if problem:
        raise QueryError(f"the query {problem}" if name is None else f"query {short_repr(name)} {problem}")


def checked_position(position: Any) -> int | None:
    try:
        return None if position is None else index(position)
    except TypeError:
        raise QueryError(f"{short_repr(position)} is not a whole number of rows") from None


def checked_group(group: Any, per: tuple[str, ...]) -> Any:
    """Return a caller's group as the core finds it: one value, or a tuple in the sorted order of the columns."""
    if not per and group is not None:
        raise QueryError(f"group={short_repr(group)}, but the query has no per=")
    if len(per) > 1 and not (isinstance(group, tuple) and len(group) == len(per)):
        raise QueryError(f"group={short_repr(group)}; give a tuple like {short_repr(per)}")
    if per and scalars.measure(group)[0] == scalars.UNHASHABLES:
        raise QueryError(f"group={short_repr(group)}; give a value of the column, or a tuple for several")
    return tuple(group[per.index(name)] for name in sorted(per)) if len(per) > 1 else group


def check_query_count(count: int) -> None:
    if count > MAX_QUERIES:
        raise LimitError(f"that would make {count:,} queries, and an engine holds at most {MAX_QUERIES:,}")
