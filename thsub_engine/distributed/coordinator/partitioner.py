"""Divides the rows of a `push` among the nodes, and delivers them all or none."""

from collections import defaultdict
from collections.abc import Hashable
from typing import TypeAlias

import numpy as np

from thsub_engine._core.cluster.key_directory import KeyDirectory, split_by_node
from thsub_engine._core.errors import InputError
from thsub_engine._core.limits import MAX_COLUMNS
from thsub_engine._core.store.rank_values import families_after
from thsub_engine._core.table.table import Table
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.coordinator.session import Session
from thsub_engine.distributed.row_checker import RowChecker
from thsub_engine.distributed.rows import Ints, keys_of
from thsub_engine.facade import EngineSettings

NO_SHARE = Table(), np.empty(0, np.int64)  # no rows, and no ids

Deletions: TypeAlias = dict[int, list[Hashable]]  # keys, by node


class Partitioner:
    def __init__(self, session: Session, settings: EngineSettings) -> None:
        self._session = session
        self._coordinator = session.coordinator
        self._settings = settings
        self._checker = RowChecker(settings, self._coordinator.checks())
        self._directory = KeyDirectory(settings.key) if settings.key else None
        self._used: set[int] = set()  # nodes that have been given rows
        self._fed: set[int] = set()  # nodes that may hold keys that the directory lacks

    def begin_feed(self) -> set[int]:
        """Note that every node will be fed, and return those that have had no rows before."""
        empty = self._coordinator.nodes - self._used
        self._used |= self._coordinator.nodes
        self._fed |= self._coordinator.nodes
        return empty

    def leave(self, node: int) -> None:
        if self._directory is not None:
            self._directory.leave(node)
        self._fed.discard(node)

    def push(self, rows: Table, delete: list[Hashable], node: int | None) -> None:
        """Check the rows, send them to one node or to their keys' nodes, and publish the changes."""
        session, time = self._session, self._session.time
        deletions = self._deletions(delete, node)
        if not len(rows):
            self._send(*NO_SHARE, deletions)
            session.publish()
            return
        session.driver.check_sendable(rows)
        self._current_checker().check(rows)
        families = families_after(rows, self._coordinator.families)
        plan = time.plan(rows, node) if time else None
        targets = self._targets(rows, node, deletions)
        self._check_room(rows, targets, deletions)
        if families != self._coordinator.families:  # before the nodes report: a share may begin with another value
            self._coordinator.note_columns(families)
        if time is None or plan is None:
            self._send(rows, targets, deletions)
            session.publish()
            return
        self._coordinator.key_conflicts.may_share |= bool(self._fed and self._settings.key)
        time.greatest_time = plan.greatest_time
        for start, stop, watermark in plan.pieces:
            piece = rows if stop - start == len(rows) else rows.take(np.arange(start, stop))
            self._send(piece, targets[start:stop], {} if start else deletions, plan.expiries[start:stop])
            time.raise_to(self._coordinator.nodes if node is None else [node], watermark)
            session.publish()

    def _current_checker(self) -> RowChecker:
        if (checks := self._coordinator.checks()) is not self._checker.checks:
            self._checker = RowChecker(self._settings, checks)
        return self._checker

    def _deletions(self, delete: list[Hashable], node: int | None) -> Deletions:
        """Send each key to the nodes that may hold it: any fed one, and in a window the one with its older rows."""
        deletions: Deletions = defaultdict(list)
        directory = self._directory if node is None or self._session.time else None
        for key in delete:
            for holder in self._fed | {node, None if directory is None else directory.node_of(key)}:
                if holder is not None:
                    deletions[holder].append(key)
        return deletions

    def _targets(self, rows: Table, node: int | None, deletions: Deletions) -> Ints:
        """Choose each row's node.

        In a window, a key stays with its older rows. Without one it moves to the node that it is pushed to, and is
        added to the others' `deletions`.
        """
        time, key = self._session.time, self._settings.key
        nodes = np.array(sorted(self._coordinator.nodes) if node is None else [node], np.int64)
        if not len(nodes):
            raise InputError("every node has left; call join() first")
        if self._directory is None:
            return nodes[(self._session.next_id + np.arange(len(rows))) % len(nodes)]
        if time:
            self._directory.expire(time.closed)
        targets, moving = self._directory.place(rows, nodes, may_move=node is not None and time is None)
        for mover in keys_of(rows.take(moving), key) if moving else ():
            if (former := self._directory.node_of(mover)) is not None:
                deletions[former].append(mover)
        for fed in () if time else self._fed:
            if others := keys_of(rows.take(targets != fed), key):
                deletions[fed] += others
        return targets

    def _check_room(self, rows: Table, targets: Ints, deletions: Deletions) -> None:
        """Ask the nodes whether they have room, once the cluster has had so many rows or columns that one may not."""
        many_columns = len(self._coordinator.families) + len(rows.columns) > MAX_COLUMNS
        if many_columns or self._session.next_id + len(rows) > self._settings.max_rows:
            shares = split_by_node(rows, targets, 0).items()
            self._session.ask({node: m.CheckPush(share, deletions.get(node, [])) for node, (share, _) in shares})
            if refusal := self._coordinator.take_refusal():
                refusal[1].add_note(f"This is node {refusal[0]}'s share of the rows.")
                raise refusal[1]

    def _send(self, rows: Table, targets: Ints, deletions: Deletions, expiries: Ints | None = None) -> None:
        session = self._session
        shares = split_by_node(rows, targets, session.next_id) if len(rows) else {}
        nodes, greatest_time = shares.keys() | deletions.keys(), session.time and session.time.greatest_time
        for node in nodes:
            session.post(node, m.Push(*shares.get(node, NO_SHARE), deletions.get(node, []), greatest_time))
        session.note_push(nodes, len(rows))
        self._used.update(shares)
        if self._directory is not None:
            for node, keys in deletions.items():
                self._directory.forget(keys, node)
            if shares:
                self._directory.record(rows, targets, expiries)
        session.deliver()
        if refusal := self._coordinator.take_refusal():
            raise refusal[1]
