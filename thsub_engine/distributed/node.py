"""A node: a letter of orders in, a letter of replies out. It has no socket and no clock of its own."""

from collections import Counter

import numpy as np

from thsub_engine import ingest
from thsub_engine._core.errors import ThsubError
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.bare_engine import Settings
from thsub_engine.distributed.holdings import Holdings
from thsub_engine.distributed.partials import OwnAnswer, OwnCounts, own_answer
from thsub_engine.distributed.reporters import Reporter
from thsub_engine.distributed.shared_keys import Witness
from thsub_engine.distributed.sources import Reader

THRESHOLD_ORDERS = (m.Bind, m.Relevel, m.Unbind)


class Node:
    def __init__(self, number: int, settings: Settings) -> None:
        self._number = number
        self._settings = settings
        self._holdings = Holdings(settings)
        self._reporters: dict[int, Reporter] = {}
        self._answers: dict[int, OwnAnswer] = {}
        self._witness = Witness(self._holdings)
        self._shelved: Counter[int] = Counter()
        self._reader: Reader | None = None
        self._next_id = 0

    def handle(self, letter: list[m.Order]) -> list[m.Reply]:
        for position, order in enumerate(letter, 1):
            try:
                self._obey(order)
            except ThsubError as error:
                self._holdings.reply(m.Refused(error))
            if position == len(letter) or type(letter[position]) not in THRESHOLD_ORDERS:
                for reporter in self._reporters.values():
                    reporter.flush()
        replies, self._holdings.outbox = self._holdings.outbox, []
        return replies

    def _obey(self, order: m.Order) -> None:
        match order:
            case m.Take():
                self._holdings.take(order.rows, order.ids, order.delete, order.latest)
                self._report()
            case _ if isinstance(order, m.SpaceOrder):
                self._reporters[order.space].obey(order)
            case m.Close():
                self._holdings.close(order)
                self._report()
            case m.Read():
                self._read(order)
                self._report()
            case m.Evict():
                self._witness.evict(order.keys)
                self._report()
            case m.Claim():
                self._witness.claim(order.keys)
            case m.Guard():
                self._witness.guard(order.every_key)
            case m.Check():
                self._holdings.engine.rehearse(order.rows, order.delete)
            case m.Attach(source=None):
                self._reader = None
            case m.Attach():
                self._reader = Reader(order.source, self._number, order.start, self._settings.key)
            case m.Verify():
                self._holdings.verify(order.columns)
            case m.CountRows():
                self._holdings.reply(m.RowCount(self._holdings.pipeline.counts()[1]))
            case m.Reset():
                self._reset()
            case m.Open():
                self._reporters[order.space] = Reporter(order, self._holdings)
                self._reporters[order.space].open()
            case m.Drop():
                self._reporters.pop(order.space).close()
            case m.Watch():
                self._answers[order.query] = own_answer(order, self._holdings, self._shelved)
                self._answers[order.query].open()
            case m.Forget():
                self._answers.pop(order.query).close()
            case m.Candidates():
                counts = self._answers[order.query]
                assert isinstance(counts, OwnCounts)
                counts.nominate(order)

    def _report(self) -> None:
        """After rows have entered or left the window."""
        for reporter in self._reporters.values():
            reporter.report()
        self._witness.report()

    def _reset(self) -> None:
        self._holdings.outbox.clear()
        self._holdings.reset()
        while self._reporters:
            self._reporters.popitem()[1].close()
        self._witness.close()
        self._answers.clear()
        self._shelved.clear()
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
            first = order.first + order.stride * reader.position.rows
            ids = np.arange(first, first + order.stride * len(rows), order.stride)
            self._next_id = max(self._next_id, int(ids[-1]) + 1 if len(ids) else 0)
            expiry = self._holdings.take(rows, ids, [], order.latest, order.moment + reader.position.batches)
            reader.accept(rows)
        self._holdings.reply(m.Numbered(self._next_id))
        self._holdings.reply(m.Progress(reader.position, expiry, rows is None))
