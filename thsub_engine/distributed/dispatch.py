"""Takes the rows that pass through the caller to their nodes, all or none."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from thsub_engine._core.cluster.directory import Directory, deal
from thsub_engine._core.errors import InputError
from thsub_engine._core.limits import MAX_COLUMNS, MAX_ROWS
from thsub_engine._core.store.rank_values import check_ranked
from thsub_engine._core.table.table import Table
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.bare_engine import BareEngine, Settings
from thsub_engine.distributed.columns import Ints, comparable, keys_of
from thsub_engine.distributed.session import Session

NO_ROWS = Table()
NO_IDS = np.empty(0, np.int64)

Deletions = dict[int, list[Hashable]]  # by node


class Parcel(NamedTuple):
    """Rows, and where each is going."""

    rows: Table
    keys: Table | None  # as one column
    homes: Ints

    def part(self, start: int, stop: int) -> "Parcel":
        if stop - start == len(self.rows):
            return self
        positions = np.arange(start, stop)
        return Parcel(self.rows.take(positions), self.keys and self.keys.take(positions), self.homes[start:stop])


class Dispatcher:
    def __init__(self, session: Session, settings: Settings) -> None:
        self._session = session
        self._coordinator = session.coordinator
        self._settings = settings
        self._gate = BareEngine(Settings(None, settings.key, settings.columns, MAX_ROWS))
        self._directory = Directory()
        self._used: set[int] = set()  # nodes that have been given rows
        self._unlisted: set[int] = set()  # nodes that may hold keys that the directory lacks

    def begin_feed(self) -> set[int]:
        """Return the nodes that have had no rows before."""
        empty = self._coordinator.nodes - self._used
        self._used |= self._coordinator.nodes
        self._unlisted |= self._coordinator.nodes
        return empty

    def leave(self, node: int) -> None:
        self._directory.leave(node)
        self._unlisted.discard(node)

    def push(self, rows: Table, delete: list[Hashable], node: int | None) -> None:
        session, time = self._session, self._session.time
        deletions = self._deletions(delete, node)
        if not len(rows):
            self._post({}, deletions, 0, None)
            self._deliver()
            session.publish()
            return
        session.driver.check_sendable(rows)
        self._gate.rehearse(rows, [])
        check_ranked(rows, self._coordinator.ranked_columns(), self._coordinator.families)
        plan = time.plan(rows, node) if time else None
        parcel = self._address(rows, node, deletions)
        self._check_room(parcel, deletions)
        if time is None or plan is None:
            self._send_parcel(parcel, deletions)
            session.publish()
            return
        if self._unlisted and self._settings.key:
            self._coordinator.referee.suspect()
        time.note(plan.latest)
        for start, stop, lets_close in plan.pieces:
            self._send_parcel(
                parcel.part(start, stop), {} if start else deletions, plan.leaves[start:stop], plan.latest
            )
            time.credit(self._coordinator.nodes if node is None else [node], lets_close)
            session.publish()

    def _deletions(self, delete: list[Hashable], node: int | None) -> Deletions:
        """Any fed node may hold a row of a key. In a window, a pushed key may have stayed with its older rows."""
        deletions: Deletions = defaultdict(list)
        follows_key = node is None or self._session.time is not None
        for key in delete:
            for holder in self._unlisted | {node, self._home(key) if follows_key else None}:
                if holder is not None:
                    deletions[holder].append(key)
        return deletions

    def _listed(self, keys: list[Any]) -> list[Hashable]:
        """As the directory has them. It compares the parts of a key as Python does, and not as an engine."""
        return keys if len(self._settings.key) == 1 else [tuple(map(comparable, key)) for key in keys]

    def _home(self, key: Hashable) -> int | None:
        return self._directory.home(self._listed([key])[0])

    def _address(self, rows: Table, node: int | None, deletions: Deletions) -> Parcel:
        """Without a window a key moves to the node that it is pushed to, and is added to the others' `deletions`.

        In a window, it stays with its older rows.
        """
        time, key = self._session.time, self._settings.key
        nodes = np.array(sorted(self._coordinator.nodes) if node is None else [node], np.int64)
        if not len(nodes):
            raise InputError("every node has left; call join() first")
        if not key:
            return Parcel(rows, None, nodes[(self._session.next_id + np.arange(len(rows))) % len(nodes)])
        keys = rows.select(key) if len(key) == 1 else Table.from_columns({"key": self._listed(keys_of(rows, key))})
        if time:
            self._directory.expire(time.closed)
        homes, moving = self._directory.place(keys, nodes, sticky=node is None or time is not None)
        for mover in keys_of(rows.take(moving), key) if moving else ():
            if (former := self._home(mover)) is not None:
                deletions[former].append(mover)
        for fed in () if time else self._unlisted:
            if others := keys_of(rows.take(homes != fed), key):
                deletions[fed] += others
        return Parcel(rows, keys, homes)

    def _check_room(self, parcel: Parcel, deletions: Deletions) -> None:
        """Only a node knows whether it has room. They are asked first, once the cluster has had so many rows."""
        few_columns = len(self._coordinator.families) + len(parcel.rows.columns) <= MAX_COLUMNS
        if self._session.next_id + len(parcel.rows) > self._settings.max_rows or not few_columns:
            shares = deal(parcel.rows, parcel.homes, 0).items()
            self._session.ask({home: m.Check(rows, deletions.get(home, [])) for home, (rows, _) in shares})
            if refusal := self._coordinator.take_refusal():
                refusal[1].add_note(f"This is node {refusal[0]}'s share of the rows.")
                raise refusal[1]

    def _send_parcel(
        self, parcel: Parcel, deletions: Deletions, expiries: Ints | None = None, latest: object = None
    ) -> None:
        shares = deal(parcel.rows, parcel.homes, self._session.next_id)
        self._post(shares, deletions, len(parcel.rows), latest)
        self._used.update(shares)
        if parcel.keys:
            self._directory.record(parcel.keys, parcel.homes, expiries)
        self._deliver()

    def _post(self, shares: dict[int, tuple[Table, Ints]], deletions: Deletions, count: int, latest: object) -> None:
        nodes = shares.keys() | deletions.keys()
        for node in nodes:
            self._session.post(node, m.Take(*shares.get(node, (NO_ROWS, NO_IDS)), deletions.get(node, []), latest))
        self._session.note_push(nodes, count)
        for node, keys in deletions.items():
            self._directory.forget(self._listed(keys), node)

    def _deliver(self) -> None:
        self._session.deliver()
        if refusal := self._coordinator.take_refusal():
            raise refusal[1]
