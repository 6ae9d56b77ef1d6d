"""Divides the rows of a `push` or an `update` among the nodes, and delivers them all or none."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from typing import Any, TypeAlias

import numpy as np

from thsub_engine._core.cluster.key_directory import KeyDirectory, split_by_node
from thsub_engine._core.errors import InputError
from thsub_engine._core.limits import MAX_COLUMNS
from thsub_engine._core.rejection import renumbered
from thsub_engine._core.table.table import Table
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.coordinator.session import Session
from thsub_engine.distributed.row_checker import RowChecker
from thsub_engine.distributed.rows import Ints, keys_of
from thsub_engine.facade import EngineSettings

NO_SHARE = Table(), np.empty(0, np.int64)  # no rows, and no ids
SPARE_KEYS = 4096  # that the directory may list beyond twice those that the nodes have

Deletions: TypeAlias = dict[int, list[Hashable]]  # keys, by node


class Partitioner:
    def __init__(self, session: Session, settings: EngineSettings) -> None:
        self._session = session
        self._coordinator = session.coordinator
        self._settings = settings
        self._checker = RowChecker(settings, self._coordinator.checks())
        self._directory = KeyDirectory(settings.key) if settings.key else None
        self._keys_stay = bool(settings.window or settings.version)  # with their older rows, or their versions
        self._next_purge = SPARE_KEYS  # when the directory has so many keys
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
        families = self._current_checker().families_after(rows, self._coordinator.families)
        plan = time.plan(rows, node) if time else None
        targets = self._targets(rows, node, deletions, may_move=not self._keys_stay)
        self._check_room(rows, targets, deletions)
        if families != self._coordinator.families:  # before the nodes report: a share may begin with another value
            self._coordinator.note_columns(families)
        if time is None or plan is None:
            self._send(rows, targets, deletions)
            session.publish()
            self._purge_directory()
            return
        self._coordinator.key_conflicts.may_share |= bool(self._fed and self._settings.key)
        time.greatest_time = plan.greatest_time
        for start, stop, watermark in plan.pieces:
            piece = rows if stop - start == len(rows) else rows.take(np.arange(start, stop))
            self._send(piece, targets[start:stop], {} if start else deletions, plan.expiries[start:stop])
            time.raise_to(self._coordinator.nodes if node is None else [node], watermark)
            session.publish()

    def update(self, rows: Table, add: Any, node: int | None) -> None:
        """Check an update, send each row to the node that has its key or else to `node`, and publish the changes."""
        session, checker, settings = self._session, self._current_checker(), self._settings
        names = tuple(add) if isinstance(add, Iterator) else add
        checker.pipeline.update(Table(), names)  # which checks the names
        names = (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))
        if not len(rows):
            return
        session.driver.check_sendable(rows)
        # Only a key's node can check the sums.
        given = rows.select([name for name in rows.columns if name not in names or name == settings.version])
        families = checker.families_after(given, self._coordinator.families)
        deletions: Deletions = defaultdict(list)
        targets = self._targets(rows, node, deletions, may_move=False)
        self._check_room(given, targets, deletions)
        shares = split_by_node(rows, targets, session.next_id)
        # One node can check and update in one message, if nothing else depends on the outcome.
        is_checked = not names or bool(len(shares) > 1 or deletions or families != self._coordinator.families)
        if names and is_checked:
            session.ask({node: m.CheckUpdate(share, names) for node, (share, _) in shares.items()})
            self._raise_first_refusal(targets)
        self._coordinator.note_columns(families)
        session.post_checks(() if is_checked else shares)
        for holder, keys in deletions.items():
            session.post(holder, m.Push(*NO_SHARE, keys, None))
        for target, (share, ids) in shares.items():
            session.post(target, m.Update(share, ids, names, is_checked))
        self._deliver(rows, targets, shares.keys(), deletions)
        if self._coordinator.refusals:
            session.note_push((), -len(rows))  # they take no ids
            self._raise_first_refusal(targets)
        session.publish()
        self._purge_directory()

    def expire(self, time: Any) -> None:
        pipeline = self._current_checker().pipeline
        assert pipeline.change_feed
        pipeline.advance(time)  # which checks it
        self._session.driver.check_sendable(time)
        self._session.expire(m.Expire(pipeline.change_feed.state()[0]["now"], time))

    def forget(self, before: Any) -> None:
        self._current_checker().pipeline.forget(before)  # which checks it
        self._session.driver.check_sendable(before)
        self._session.forget(before)

    def _raise_first_refusal(self, targets: Ints) -> None:
        """If nodes have refused their shares, raise the error of the batch's first bad row, by its number there."""
        refusals, self._coordinator.refusals = self._coordinator.refusals, {}
        errors = [
            renumbered(error, np.flatnonzero(targets == node).item) if isinstance(error, InputError) else error
            for node, error in refusals.items()
        ]
        if errors:
            raise min(errors, key=lambda error: getattr(error, "row", None) or 0)

    def _current_checker(self) -> RowChecker:
        if (checks := self._coordinator.checks()) is not self._checker.checks:
            self._checker = RowChecker(self._settings, checks)
        return self._checker

    def _deletions(self, delete: list[Hashable], node: int | None) -> Deletions:
        """Send each key to the nodes that may hold it: any fed one, and the one where it stays."""
        deletions: Deletions = defaultdict(list)
        directory = self._directory if node is None or self._keys_stay else None
        for key in delete:
            for holder in self._fed | {node, None if directory is None else directory.node_of(key)}:
                if holder is not None:
                    deletions[holder].append(key)
        return deletions

    def _targets(self, rows: Table, node: int | None, deletions: Deletions, may_move: bool) -> Ints:
        """Choose each row's node.

        A key stays with its older rows or its version, unless it `may_move` to the node that it is pushed to. Without a
        window, it is added to the `deletions` of the other nodes that may hold it.
        """
        time, key = self._session.time, self._settings.key
        nodes = np.array(sorted(self._coordinator.nodes) if node is None else [node], np.int64)
        if not len(nodes):
            raise InputError("every node has left; call join() first")
        if self._directory is None:
            return nodes[(self._session.next_id + np.arange(len(rows))) % len(nodes)]
        if time:
            self._directory.expire(time.closed)
        elif self._fed and not may_move:
            self._locate_fed_keys(rows, self._directory)
        targets, moving = self._directory.place(rows, nodes, may_move and node is not None)
        for mover in keys_of(rows.take(moving), key) if moving else ():
            if (former := self._directory.node_of(mover)) is not None:
                deletions[former].append(mover)
        for fed in () if self._keys_stay else self._fed:
            if others := keys_of(rows.take(targets != fed), key):
                deletions[fed] += others
        return targets

    def _locate_fed_keys(self, rows: Table, directory: KeyDirectory) -> None:
        """List each of these rows' keys that has been fed, at the node that has its latest row."""
        replies = self._session.survey(self._fed, m.LocateKeys(keys_of(rows, self._settings.key)))
        if found := sorted((batch, node, row) for node, reply in replies.items() for row, batch in reply.rows):
            _, nodes, positions = np.array(found, np.int64).T.copy()
            directory.record(rows.take(positions), nodes, None)

    def _purge_directory(self) -> None:
        """Drop the keys that a change feed has removed, which only their nodes know of, once they are the most."""
        session, directory = self._session, self._directory
        if directory is None or not self._settings.options or len(directory) < self._next_purge:
            return
        counts = session.survey(self._coordinator.nodes, m.CountRows())
        if len(directory) > 2 * sum(count.keys for count in counts.values()):
            directory = KeyDirectory(self._settings.key)
            for node, (keys,) in session.survey(self._coordinator.nodes, m.ListKeys()).items():
                directory.record(keys, np.full(len(keys), node, np.int64), None)
        self._directory, self._next_purge = directory, 2 * len(directory) + SPARE_KEYS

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
        self._deliver(rows, targets, shares.keys(), deletions, expiries)
        if refusal := self._coordinator.take_refusal():
            raise refusal[1]

    def _deliver(
        self, rows: Table, targets: Ints, nodes: Collection[int], deletions: Deletions, expiries: Ints | None = None
    ) -> None:
        """Note where the posted rows and deletions go, and deliver them. `nodes` are those that get rows."""
        self._session.note_push({*nodes, *deletions}, len(rows))
        self._used.update(nodes)
        if self._directory is not None:
            for node, keys in () if self._settings.version else deletions.items():  # a version stays behind
                self._directory.forget(keys, node)
            if nodes:
                self._directory.record(rows, targets, expiries)
        self._session.deliver()
