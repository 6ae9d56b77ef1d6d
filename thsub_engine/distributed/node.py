"""A node: a letter of orders in, a letter of replies out. It has no socket and no clock of its own."""

from collections import Counter

import numpy as np

from thsub_engine import ingest
from thsub_engine._core.delta import Delta
from thsub_engine._core.errors import ThsubError
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.holdings import Holdings, Settings
from thsub_engine.distributed.partials import OwnAnswer, OwnCounts, own_answer
from thsub_engine.distributed.reporters import Reporter
from thsub_engine.distributed.sources import Reader
from thsub_engine.queries import Match

FLOW = "every row"  # the query whose deltas are the window's arrivals and departures


class Node:
    def __init__(self, number: int, settings: Settings) -> None:
        self._number = number
        self._settings = settings
        self._holdings = Holdings(number, settings)
        self._reporters: dict[int, Reporter] = {}
        self._answers: dict[int, OwnAnswer] = {}
        self._shelved: Counter[int] = Counter()
        self._reader: Reader | None = None
        self._next_id = 0

    def handle(self, letter: list[m.Order]) -> list[m.Reply]:
        for order in letter:
            if not isinstance(order, m.Bind | m.Relevel | m.Unbind):
                self._flush()
            try:
                self._obey(order)
            except ThsubError as error:
                self._holdings.reply(m.Refused(error))
        self._flush()
        replies, self._holdings.outbox = self._holdings.outbox, []
        return replies

    def _obey(self, order: m.Order) -> None:
        match order:
            case m.Take():
                self._holdings.take(order.rows, order.ids, order.delete, order.latest, own=False)
            case m.Check():
                self._holdings.engine.rehearse(order.rows, order.delete)
            case m.Close():
                self._holdings.close(order)
            case m.Attach():
                self._reader = order.source and Reader(order.source, self._number, order.start, self._settings.key)
            case m.Read():
                self._read(order)
            case m.Verify():
                self._holdings.engine.verify(order.columns)
            case m.Reset():
                self._reset()
            case m.Open():
                self._open(order)
            case m.Drop():
                self._drop(order.space)
            case m.Watch():
                self._answers[order.query] = own_answer(order, self._holdings, self._shelved)
                self._answers[order.query].open()
            case m.Forget():
                self._answers.pop(order.query).close()
            case m.Candidates():
                counts = self._answers[order.query]
                assert isinstance(counts, OwnCounts)
                counts.nominate(order)
            case _:
                self._reporters[order.space].obey(order)

    def _flush(self) -> None:
        for reporter in self._reporters.values():
            reporter.flush()

    def _open(self, order: m.Open) -> None:
        if not self._reporters:
            self._holdings.watch(FLOW, Match(), self._step)
        self._reporters[order.space] = Reporter(order, self._holdings)
        self._reporters[order.space].open()

    def _drop(self, space: int) -> None:
        self._reporters.pop(space).close()
        if not self._reporters:
            self._holdings.unwatch(FLOW)

    def _step(self, delta: Delta) -> None:
        for reporter in self._reporters.values():
            reporter.step(delta)

    def _reset(self) -> None:
        self._holdings.outbox.clear()
        self._reporters.clear()
        self._answers.clear()
        self._shelved.clear()
        self._holdings.reset()
        self._holdings.reply(m.Numbered(self._next_id))

    def _read(self, order: m.Read) -> None:
        reader = self._reader
        assert reader is not None
        try:
            batch = reader.next_batch()
            rows = None if batch is None else ingest.read(batch, self._settings.columns, borrow=True)
        except Exception as error:  # the source is the user's code, and may raise anything
            self._holdings.reply(m.Refused(error))
            return
        expiry = m.NO_STEP
        if rows is not None:
            ids = order.first + order.stride * np.arange(reader.position.rows, reader.position.rows + len(rows))
            self._next_id = max(self._next_id, int(ids[-1]) + 1 if len(ids) else 0)
            expiry = self._holdings.take(rows, ids, [], order.latest, own=True)
            reader.accept(rows)
        self._holdings.reply(m.Numbered(self._next_id))
        self._holdings.reply(m.Progress(reader.position, expiry, rows is None))
