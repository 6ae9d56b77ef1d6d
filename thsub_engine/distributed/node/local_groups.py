"""A node's end of a `GroupBy`: it reports the partial rows of the groups that change.

The coordinator's end is `coordinator/group_merge.py`.
"""

from functools import partial

from thsub_engine._core.cluster.key_directory import GroupNumbers
from thsub_engine._core.output.delta import Delta
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.node.shard import Shard
from thsub_engine.distributed.partial_groups import split
from thsub_engine.queries.kinds import Match


class LocalGroups:
    def __init__(self, request: m.SubscribeGroups, shard: Shard) -> None:
        self._request = request
        self._shard = shard
        self._parts = {f"part {j} of groups {request.number}": part for j, part in enumerate(split(request.over).parts)}

    def open(self) -> None:
        for j, (name, part) in enumerate(self._parts.items()):
            follow = partial(self._follow, j, GroupNumbers(part.by))
            self._shard.subscribe(name, Match(over=part, span=self._request.span), follow)

    def close(self) -> None:
        for name in self._parts:
            self._shard.unsubscribe(name)

    def _follow(self, part: int, numbers: GroupNumbers, delta: Delta) -> None:
        gone, written = numbers.follow(delta.removed, delta.added)
        self._shard.reply(m.PartialGroups(self._request.number, part, gone, written, delta.added))
