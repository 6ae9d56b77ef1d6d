"""Takes the rows that pass through the caller to their nodes, all or none."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from thsub_engine._core.errors import InputError
from thsub_engine._core.limits import MAX_COLUMNS
from thsub_engine._core.rank_values import check_ranked
from thsub_engine._core.table import Table
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.columns import Ints
from thsub_engine.distributed.holdings import NodeEngine, Settings
from thsub_engine.distributed.placement import Directory
from thsub_engine.distributed.session import Session

NO_ROWS = Table()
NO_IDS = np.empty(0, np.int64)


class Share(NamedTuple):
    """One node's part of a push."""

    rows: Table
    positions: Ints
    delete: list[Hashable]


class Dispatcher:
    def __init__(self, session: Session, settings: Settings) -> None:
        self._session = session
        self._coordinator = session.coordinator
        self._settings = settings
        self._gate = NodeEngine(Settings(None, settings.key, settings.columns, 2**30), lambda families: None)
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
        if not len(rows):
            self._send(rows, [], [], delete, node)
            self._session.publish()
            return
        self._session.driver.check(rows)
        self._gate.rehearse(rows, [])
        check_ranked(rows, self._coordinator.ranked_columns(), self._coordinator.families)
        time = self._session.time
        plan = time.plan(rows, node) if time else None
        keys = self._keys(rows)
        homes = self._homes(len(rows), keys, node)
        self._check_room(rows, keys, homes, delete, node)
        if time is None or plan is None:
            self._send(rows, keys, homes, delete, node)
            self._session.publish()
            return
        for start, stop in plan.pieces:
            piece = rows if stop - start == len(rows) else rows.take(np.arange(start, stop))
            expiries = plan.leaves[start:stop].tolist()
            self._send(piece, keys[start:stop], homes[start:stop], [] if start else delete, node, expiries, plan.latest)
            time.credit(self._coordinator.nodes if node is None else [node], int(plan.lets_close[stop - 1]))
            self._session.publish()
        self._directory.expire(time.closed)

    def _keys(self, rows: Table) -> list[Hashable]:
        columns = [rows.tolist(column) for column in self._settings.key]
        return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))

    def _homes(self, count: int, keys: list[Hashable], node: int | None) -> list[int]:
        """Without a window a key moves to the node that it is pushed to. In one, it stays with its older rows."""
        time = self._session.time
        if node is not None and not (time and keys):
            return [node] * count
        nodes = sorted(self._coordinator.nodes) if node is None else [node]
        if not nodes:
            raise InputError("every node has left; call join() first")
        if not keys:
            return [nodes[id % len(nodes)] for id in range(self._session.next_id, self._session.next_id + count)]
        if node is None and time and self._unlisted:
            raise InputError("only the nodes know which keys they were fed; say where these rows go with node=")
        return self._directory.place(keys, nodes, time.closed if time else None)

    def _shares(
        self, rows: Table, keys: list[Hashable], homes: list[int], delete: list[Hashable], node: int | None
    ) -> dict[int, Share]:
        deletions = self._deletions(keys, homes, delete, node)
        shares = {home: Share(NO_ROWS, NO_IDS, theirs) for home, theirs in deletions.items()}
        if len(takers := set(homes)) == 1:
            shares[homes[0]] = Share(rows, np.arange(len(rows)), deletions.get(homes[0], []))
        elif takers:
            order = np.argsort(homes, kind="stable")
            for positions in np.split(order, np.flatnonzero(np.diff(np.take(homes, order))) + 1):
                home = homes[positions[0]]
                shares[home] = Share(rows.take(positions), positions, deletions.get(home, []))
        return shares

    def _deletions(
        self, keys: list[Hashable], homes: list[int], delete: list[Hashable], node: int | None
    ) -> dict[int, list[Hashable]]:
        """For each node, the keys that it must drop: those deleted, and those that move away from it."""
        deletions: dict[int, list[Hashable]] = defaultdict(list)
        windowed = self._session.time is not None
        for key in delete:
            holders = self._holders(key) if node is None else {node, self._directory.home(key) if windowed else node}
            for holder in holders:
                if holder is not None:
                    deletions[holder].append(key)
        if not windowed and keys:
            for key, home in zip(keys, homes, strict=True):
                if self._unlisted or self._directory.home(key) not in (None, home):
                    for holder in self._holders(key) - {home}:
                        deletions[holder].append(key)
        return deletions

    def _holders(self, key: Hashable) -> set[int]:
        home = self._directory.home(key)
        return self._unlisted if home is None else self._unlisted | {home}

    def _check_room(
        self, rows: Table, keys: list[Hashable], homes: list[int], delete: list[Hashable], node: int | None
    ) -> None:
        """Only a node knows whether it has room. They are asked first, once the cluster has had so many rows."""
        few_columns = len(self._coordinator.families) + len(rows.columns) <= MAX_COLUMNS
        if self._session.next_id + len(rows) > self._settings.max_rows or not few_columns:
            shares = self._shares(rows, keys, homes, delete, node)
            self._session.ask({home: m.Check(share.rows, share.delete) for home, share in shares.items()})
            if refusal := self._coordinator.take_refusal():
                refusal[1].add_note(f"This is node {refusal[0]}'s share of the rows.")
                raise refusal[1]

    def _send(
        self,
        rows: Table,
        keys: list[Hashable],
        homes: list[int],
        delete: list[Hashable],
        node: int | None,
        expiries: list[int] | None = None,
        latest: object = None,
    ) -> None:
        session = self._session
        shares = self._shares(rows, keys, homes, delete, node)
        for home, share in shares.items():
            session.post(home, m.Take(share.rows, share.positions + session.next_id, share.delete, latest))
        session.note_push(shares, len(rows))
        self._used.update(homes)
        for home, share in shares.items():
            self._directory.forget(key for key in share.delete if self._directory.home(key) == home)
        if keys:
            self._directory.record(keys, homes, expiries)
        session.deliver()
        if refusal := self._coordinator.take_refusal():
            raise refusal[1]
