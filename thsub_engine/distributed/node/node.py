"""A node: a message of requests in, a list of replies out."""

from collections import Counter

import numpy as np

from thsub_engine import ingest
from thsub_engine._core.errors import ThsubError
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.node.key_reporter import KeyReporter
from thsub_engine.distributed.node.local_answers import LocalAnswer, LocalCounts, local_answer
from thsub_engine.distributed.node.local_groups import LocalGroups
from thsub_engine.distributed.node.shard import Shard
from thsub_engine.distributed.node.source_reader import SourceReader
from thsub_engine.distributed.node.space_reporter import SpaceReporter
from thsub_engine.distributed.row_checker import RowChecker, check_held_rows
from thsub_engine.facade import EngineSettings


class Node:
    def __init__(self, number: int, settings: EngineSettings) -> None:
        self._number = number
        self._settings = settings
        self._shard = Shard(settings)
        self._reporters: dict[int, SpaceReporter] = {}
        self._answers: dict[int, LocalAnswer] = {}
        self._groups: dict[int, LocalGroups] = {}
        self._keys = KeyReporter(self._shard)
        self._references: Counter[int] = Counter()  # by id: how many of the answers a sent row is in
        self._reader: SourceReader | None = None
        self._checker: RowChecker | None = None  # a node that replays its source has none, and needs none
        self._next_id = 0  # above those of all the rows read from sources

    def handle(self, message: list[m.Request]) -> list[m.Reply]:
        for position, request in enumerate(message, 1):
            try:
                self._handle(request)
            except ThsubError as error:
                self._shard.reply(m.Refused(error))
            if position == len(message) or not isinstance(message[position], m.ThresholdRequest):
                for reporter in self._reporters.values():
                    reporter.apply_thresholds()
        return self._shard.take_replies()

    def _handle(self, request: m.Request) -> None:
        match request:
            case m.Push():
                self._shard.push(request.rows, request.ids, request.delete, request.greatest_time)
                self._report()
            case m.Update():
                if not request.is_checked:
                    self._check_sums(request)
                self._shard.update(request.rows, request.ids, request.add)
                self._report()
            case _ if isinstance(request, m.SpaceRequest):
                self._reporters[request.space].handle(request)
            case m.CloseWindows():
                self._shard.close_windows(request)
                self._report()
            case m.ReadBatch():
                self._read(request)
                self._report()
            case m.EvictKeys():
                self._keys.evict(request.keys)
                self._report()
            case m.Expire():
                self._shard.expire(request.time)
                self._report()
            case m.Forget():
                self._shard.pipeline.forget(request.before)
            case m.LocateKeys():
                self._shard.reply(m.KeysLocated(self._shard.cluster_ids.locate(request.keys)))
            case m.ListKeys():
                self._shard.reply(m.KeyList(self._shard.known_keys()))
            case m.LookUpKeys():
                self._keys.look_up(request.keys)
            case m.WatchKeys():
                self._keys.watch(request.every_key)
            case m.CheckPush():
                self._shard.engine.check_push(request.rows, request.delete)
            case m.CheckUpdate():
                self._check_sums(request)
            case m.OpenSource(source, start):
                self._reader = None if source is None else SourceReader(source, self._number, start, self._settings.key)
            case m.Checks():
                self._checker = RowChecker(self._settings, request)
            case m.CheckHeld():
                check_held_rows(self._shard.pipeline, self._settings.window, request)
            case m.RecheckColumns():
                self._shard.recheck_columns(request.columns)
            case m.CountRows():
                keys = self._shard.pipeline.keys
                self._shard.reply(m.RowCount(self._shard.pipeline.counts()[1], len(keys.dictionary) if keys else 0))
            case m.Reset():
                self._reset()
            case m.OpenSpace():
                self._reporters[request.space] = SpaceReporter(request, self._shard)
                self._reporters[request.space].open()
            case m.CloseSpace():
                self._reporters.pop(request.space).close()
            case m.Subscribe():
                self._answers[request.query] = local_answer(request, self._shard, self._references)
                self._answers[request.query].open()
            case m.Unsubscribe():
                self._answers.pop(request.query).close()
            case m.SubscribeGroups():
                self._groups[request.number] = LocalGroups(request, self._shard)
                self._groups[request.number].open()
            case m.UnsubscribeGroups():
                self._groups.pop(request.number).close()
            case m.CountDominated():
                counts = self._answers[request.query]
                assert isinstance(counts, LocalCounts)
                counts.change_candidates(request)

    def _check_sums(self, request: m.Update | m.CheckUpdate) -> None:
        assert self._checker
        self._checker.check_sums(request.rows, request.add, self._shard.pipeline)

    def _report(self) -> None:
        """Report the rows that have just entered or left the window."""
        for reporter in self._reporters.values():
            reporter.report()
        self._keys.report()

    def _reset(self) -> None:
        self._shard.reset()
        while self._reporters:
            self._reporters.popitem()[1].close()
        self._keys.close()
        self._answers.clear()
        self._groups.clear()
        self._references.clear()
        self._shard.reply(m.NextId(self._next_id))

    def _read(self, request: m.ReadBatch) -> None:
        """Push the source's next batch, and report how far that has got."""
        reader = self._reader
        assert reader is not None
        try:
            batch = reader.next_batch()
            rows = None if batch is None else ingest.read(batch, self._settings.columns, borrow=True)
        except Exception as error:  # the source is the user's code, and may raise anything
            self._shard.reply(m.Refused(error))
            return
        expiry = m.NO_STEP
        if rows is not None:
            if self._checker:
                self._checker.check(rows)
            first = request.first_id + request.stride * reader.position.rows
            ids = np.arange(first, first + request.stride * len(rows), request.stride)
            self._next_id = max(self._next_id, int(ids[-1]) + 1 if len(ids) else 0)
            expiry = self._shard.push(
                rows, ids, [], request.greatest_time, request.first_batch_number + reader.position.batches
            )
            reader.accept(rows)
        self._shard.reply(m.NextId(self._next_id))
        self._shard.reply(m.ReadProgress(reader.position, expiry, rows is None))
