"""A node's end of finding the keys that two nodes hold. `coordinator/key_conflicts.py` has the method."""

from collections.abc import Hashable

from thsub_engine._core.cluster.key_watcher import KeyWatcher
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.node.shard import Shard
from thsub_engine.distributed.rows import keys_of


class KeyReporter:
    def __init__(self, shard: Shard) -> None:
        self._shard = shard
        self._watcher: KeyWatcher | None = None

    def watch(self, every_key: bool) -> None:
        self.close()
        self._watcher = KeyWatcher(self._shard.pipeline, self._shard.cluster_ids, every_key)
        self._shard.engine.attach(self._watcher)
        self.report()

    def close(self) -> None:
        watcher, self._watcher = self._watcher, None
        if watcher:
            self._shard.engine.detach(watcher)
            watcher.close()

    def look_up(self, keys: list[Hashable]) -> None:
        assert self._watcher
        if found := self._watcher.look_up(keys):
            self._shard.reply(m.KeysFound(found))

    def evict(self, keys: list[Hashable]) -> None:
        self._shard.evict(keys)
        self.look_up(keys)  # which finds none, and so watches for their return

    def report(self) -> None:
        if self._watcher and self._watcher.has_news:
            self._shard.reply(m.KeysArrived(keys_of(self._watcher.take_arrivals(), self._shard.key)))
