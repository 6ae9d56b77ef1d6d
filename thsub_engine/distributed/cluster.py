"""`Cluster`: the facade over a coordinator and its nodes."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from math import inf
from numbers import Integral, Real
from types import MappingProxyType
from typing import Any, Literal, Self

from thsub_engine import ingest
from thsub_engine._core.errors import InputError, LimitError, QueryError, ThsubError, short_repr
from thsub_engine._core.limits import DEFAULT_MAX_ROWS
from thsub_engine._core.output.changes import Changes
from thsub_engine._core.table.table import Table
from thsub_engine._core.util.lock import EngineLock
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.coordinator.coordinator import PROTOCOLS, Coordinator, Subscription
from thsub_engine.distributed.coordinator.partitioner import Partitioner
from thsub_engine.distributed.coordinator.session import Session
from thsub_engine.distributed.drivers import Driver
from thsub_engine.distributed.drivers.local import LocalDriver
from thsub_engine.distributed.traffic import Traffic, TrafficMeter
from thsub_engine.engine import Engine
from thsub_engine.facade import EngineSettings, check_query_count, checked_name, checked_queries, registered_query
from thsub_engine.queries.kinds import Names, Query, checked_count
from thsub_engine.windows import TimeWindow

MAX_NODES = 10_000
MAX_OBJECT_BYTES = 2**63 - 1


class Cluster:
    """Standing queries over rows that stay on their nodes, which send only those that can matter.

    Answers are those of one `Engine` over all the nodes' rows, except that equal scores go by key.

    Args:
        nodes: How many nodes there are at first. They are numbered from 0.
        window: None, or a `TimeWindow`, which closes on the slowest node's watermark.
        key: As in `Engine`. So are `columns`, `version`, `deleted`, `expires` and, for each node, `max_rows`.
        on_error: Only `"raise"`: a cluster takes a batch whole or not at all.
        backend: `"local"` keeps the nodes in this process; `"ray"` makes each an actor on a running Ray.
        protocol: How top-k queries over all rows are answered: `"cuts"`, `"thsub"`, `"skyband"`, `"filter"` or
            `"central"`.
        object_bytes: The size that `traffic` gives a whole row. Otherwise each row is sized by its values.
        ray_options: For some nodes, the options of their actors, such as the `resources` that pin one to a machine.
        start_timeout: The seconds that Ray may take to start a node, as when an autoscaler must add a machine. By
            default it has a minute, and a node whose resources no machine has is refused at once.
    """

    def __init__(
        self,
        nodes: int = 8,
        window: TimeWindow | None = None,
        key: Names = None,
        backend: str = "local",
        protocol: str = "cuts",
        *,
        columns: Names = None,
        object_bytes: int | None = None,
        max_rows: int = DEFAULT_MAX_ROWS,
        ray_options: Mapping[int, Mapping[str, Any]] | None = None,
        start_timeout: float | None = None,
        version: str | None = None,
        deleted: str | None = None,
        expires: str | None = None,
        on_error: Literal["raise"] = "raise",
    ) -> None:
        _check_choice("backend", backend, ("local", "ray"))
        _check_choice("protocol", protocol, PROTOCOLS)
        nodes = checked_count(nodes, "nodes", MAX_NODES)
        if window is not None and not isinstance(window, TimeWindow):
            raise QueryError(f"window={short_repr(window)}; nodes share no count of rows, so give a TimeWindow or None")
        self._settings = settings = EngineSettings.checked(
            window, key, columns, max_rows, version=version, deleted=deleted, expires=expires, on_error=on_error
        )
        if settings.on_error != "raise":
            raise QueryError("on_error='skip' needs an Engine; a Cluster takes a batch whole or not at all")
        meter = TrafficMeter(
            None if object_bytes is None else checked_count(object_bytes, "object_bytes", MAX_OBJECT_BYTES)
        )
        if start_timeout is not None and not (isinstance(start_timeout, Real) and 0 < start_timeout < inf):
            raise QueryError(f"start_timeout={short_repr(start_timeout)}; give a number of seconds above 0")
        driver: Driver = LocalDriver(settings)
        if backend == "ray":
            from thsub_engine.distributed.drivers.ray import RayDriver

            driver = RayDriver(settings, ray_options or {}, start_timeout)
        self._coordinator = Coordinator(protocol, settings.key, settings.columns)
        self._session = Session(self._coordinator, driver, settings, meter)
        self._partitioner = Partitioner(self._session, settings)
        self._lock = EngineLock(reentrant=True)
        self._closed = self._finished = False
        self._nodes_made = nodes  # a node's number is never used again
        self._session.join(range(nodes))

    @property
    def nodes(self) -> tuple[int, ...]:
        return tuple(sorted(self._coordinator.nodes))

    @property
    def queries(self) -> Mapping[str, Query]:
        """The registered queries, in order of subscription."""
        return MappingProxyType(self._coordinator.queries)

    @property
    def closed_window(self) -> tuple[Any, Any] | None:
        """The start and end of the last closed window."""
        with self._lock:
            time = self._session.time
            return time.bounds() if time and time.closed != m.NO_STEP else None

    def subscribe(self, name: str, query: Query) -> Changes:
        """Register a query, and return its answer. A name in use gets the new query, and the difference is returned."""
        return self.subscribe_many({checked_name(name): query})

    def subscribe_many(self, queries: Mapping[str, Query]) -> Changes:
        """`subscribe` for each name and query, all or none."""
        queries = checked_queries(queries, self._settings.key)
        with self._lock:
            self._prepare()
            check_query_count(len(self.queries) + sum(name not in self.queries for name in queries))
            for name, query in queries.items():
                self._session.recheck_columns(query)
                self._coordinator.check(name, query)
                self._session.check_span(name, query.span)
            self._session.driver.check_sendable(queries)
            self._session.subscribe(queries)
            return self._published()

    def unsubscribe(self, name: str) -> None:
        with self._lock:
            self._prepare()
            self._coordinator.unsubscribe(self._subscription(name))
            self._session.publish()

    def result(self, name: str) -> Table:
        """A query's current answer."""
        with self._lock:
            self._prepare()
            subscription = self._subscription(name)
            self._session.recheck_columns(subscription.spec)
            return self._coordinator.result(subscription)

    def rank(self, name: str, key: Any) -> int | None:
        """As in `Engine`, for a `Leaderboard` with `over=`. So are `page` and `around`."""
        with self._lock:
            return self._standings(name, "rank").rank(name, key)

    def page(self, name: str, start: int | None, stop: int | None, group: Any = None) -> Table:
        with self._lock:
            return self._standings(name, "page").page(name, start, stop, group)

    def around(self, name: str, key: Any, n: int = 2) -> Table:
        with self._lock:
            return self._standings(name, "around").around(name, key, n)

    def push(self, rows: Any, *, node: int | None = None, delete: Iterable[Any] | None = None) -> Changes:
        """Give rows to a node, after deleting the keys in `delete`. Without `node` they are spread by key."""
        with self._lock:
            self._prepare()
            batch = ingest.read(rows, self._settings.columns, borrow=True)
            self._check_open_to_rows()
            self._partitioner.push(batch, [] if delete is None else self._keys(delete), self._checked_node(node))
            return self._session.changes()

    def push_one(self, row: Any, *, node: int | None = None) -> Changes:
        """`push` for one row."""
        return self.push([row], node=node)

    def update(self, rows: Any, add: str | Iterable[str] = (), *, node: int | None = None) -> Changes:
        """As `Engine.update`. Each row goes to the node that has its key; `node` takes the keys that none has."""
        with self._lock:
            self._prepare()
            batch = ingest.read(rows, self._settings.columns, borrow=True)
            self._check_open_to_rows()
            if self._session.time:
                raise InputError("rows can be updated only in a cluster without a window; push whole rows to this one")
            self._partitioner.update(
                batch.filled() if isinstance(rows, Table) else batch, add, self._checked_node(node)
            )
            return self._session.changes()

    def update_one(self, row: Any, add: str | Iterable[str] = (), *, node: int | None = None) -> Changes:
        """`update` for one row."""
        return self.update([row], add, node=node)

    def forget(self, before: Any) -> None:
        """Drop the versions that deleted and expired keys have kept, if they are less than `before`."""
        with self._lock:
            self._prepare()
            self._partitioner.forget(before)
            self._session.publish()

    def delete(self, keys: Iterable[Any], *, node: int | None = None) -> Changes:
        """Remove the rows with these keys, from one node or from wherever they are. Unknown keys are ignored."""
        with self._lock:
            self._prepare()
            self._partitioner.push(Table(), self._keys(keys), self._checked_node(node))
            return self._session.changes()

    def feed(self, source: m.Source, *, last: bool = False, shared_keys: bool = True) -> Iterator[Changes]:
        """Have each node read its own rows, and yield the changes after each round of batches.

        `source(node, start)` runs at the node, and returns its batches, less the first `start`. If a node dies, a new
        one replays the source. With `last`, no rows will follow this feed, so a node whose source has ended no longer
        holds back the windows.

        If two nodes get the same key, its latest row counts. The keys in answers are compared for that, and with a
        `TopKDominating` query every key. `shared_keys=False` promises that none is shared, which spares the comparing.
        A change feed needs that promise.
        """
        if not callable(source):
            raise InputError(
                f"feed takes a function source(node, start) that returns batches, not {short_repr(source)}"
            )
        self._session.driver.check_sendable(source)
        if not isinstance(shared_keys, bool):
            raise InputError(f"shared_keys={short_repr(shared_keys)}; give True or False")
        if shared_keys and self._settings.key and self._settings.options:
            raise QueryError(
                f"with {next(iter(self._settings.options))}=, all of a key's rows must come to one node, since no node "
                "sees what another has removed; see that they do, and give feed(source, shared_keys=False)"
            )
        return self._feed(source, last, shared_keys and bool(self._settings.key))

    def advance(self, time: Any) -> Changes:
        """Say that no node will have a row before `time`: close each window that ends at or before it.

        With `expires=`, remove the rows whose value there is at most `time`.
        """
        with self._lock:
            self._prepare()
            if self._session.time:
                self._session.time.advance(time)
            elif self._settings.expires is not None:
                self._partitioner.expire(time)
            else:
                raise InputError("advance() needs a TimeWindow or expires=; without either, each call is a step")
            return self._published()

    def finish(self) -> Changes:
        """End the input: close windows up to the first that covers the last row. Later pushes raise."""
        with self._lock:
            self._prepare()
            self._finished = True
            if self._session.time and self._session.holds_rows():
                self._session.time.finish()
            return self._published()

    def join(self) -> int:
        """Add an empty node, and return its number. No window closes until it has a row, or `advance` is called."""
        with self._lock:
            self._prepare()
            if len(self._coordinator.nodes) == MAX_NODES:
                raise LimitError(f"a cluster has at most {MAX_NODES:,} nodes")
            self._session.join([self._nodes_made])
            self._nodes_made += 1
            self._session.publish()
            return self._nodes_made - 1

    def leave(self, node: int) -> Changes:
        """Remove a node, living or dead, and with it its rows."""
        with self._lock:
            self._check_running()
            if self._checked_node(node) is None:
                raise InputError("leave takes the number of a node")
            self._session.leave(node)
            self._partitioner.leave(node)
            return self._published()

    def traffic(self) -> Traffic:
        """What has passed between the coordinator and the nodes so far."""
        with self._lock:
            return self._session.meter.read(self._coordinator.subscribed_nodes())

    def close(self) -> None:
        """Stop the nodes."""
        with self._lock:
            for node in () if self._closed else self.nodes:
                self._session.driver.stop(node)
            self._closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Cluster of {len(self.nodes):,} nodes with {len(self.queries):,} queries>"

    def _prepare(self) -> None:
        """Begin a call. The lock must be held."""
        self._check_running()
        self._session.prepare()

    def _check_running(self) -> None:
        if self._closed:
            raise ThsubError("this cluster has been closed; make a new one")

    def _published(self) -> Changes:
        self._session.publish()
        return self._session.changes()

    def _feed(self, source: m.Source, last: bool, shared_keys: bool) -> Iterator[Changes]:
        session = self._session
        with self._lock:
            self._prepare()
            self._check_open_to_rows()
            if session.feed:
                raise InputError("another feed is under way; read it to its end, or close() it")
            self._coordinator.key_conflicts.may_share |= shared_keys
            feed = session.begin_feed(source, self._partitioner.begin_feed())
        try:
            while not feed.is_done():
                with self._lock:
                    self._prepare()
                    self._check_open_to_rows()
                    session.read(feed, last)
                    changes = session.changes()
                yield changes
        finally:
            with self._lock:
                session.end_feed(close_sources=not self._closed)

    def _check_open_to_rows(self) -> None:
        if self._finished:
            raise InputError("finish() has been called, so this cluster takes no more rows; make a new one")

    def _keys(self, keys: Iterable[Any]) -> list[Hashable]:
        listed = self._settings.read_keys(keys)
        if listed and not self._settings.key:
            raise InputError("rows can be deleted only by key; make the cluster with key=")
        return listed

    def _checked_node(self, node: object) -> int | None:
        if node is None:
            return None
        if isinstance(node, bool) or not isinstance(node, int | Integral) or node not in self._coordinator.nodes:
            raise InputError(f"there is no node {short_repr(node)}; the nodes are {short_repr(list(self.nodes))}")
        return int(node)

    def _standings(self, name: str, call: str) -> Engine:
        self._prepare()
        subscription = self._subscription(name)
        self._session.recheck_columns(subscription.spec)
        return self._coordinator.standings(subscription, call)

    def _subscription(self, name: str) -> Subscription:
        registered_query(name, self.queries)
        return self._coordinator.subscriptions[name]


def _check_choice(name: str, value: object, choices: Iterable[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise QueryError(f"{name}={short_repr(value)}; give one of {', '.join(map(repr, choices))}")
