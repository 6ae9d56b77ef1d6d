"""Keeps the rule that a key has one row in the cluster, for fed keys, which the caller's process never sees.

If two nodes hold a key, the less recent row is outdated. Outdated rows do no harm while they are in no answer: a row
that the true top k or skyband lacks is beaten by k rows of that answer, outdated rows or none. So only the keys that
enter answers are looked up at the nodes, and their outdated rows evicted. A node that lacks such a key watches for it.

The exception is a top-k dominating query, whose scores count every row. For that, nodes report every key.
"""

from collections.abc import Callable, Hashable, Iterable

from thsub_engine.distributed import messages as m

# Nodes stop watching the keys that have left the answers once the watched keys have doubled, plus this many.
SPARE_KEYS = 4096


class KeyConflicts:
    def __init__(self, outbox: m.Outbox, nodes: set[int]) -> None:
        self.may_share = False  # whether two nodes may hold one key
        self._outbox = outbox
        self._nodes = nodes
        self.reset()

    def reset(self) -> None:
        """Start again at the next `look_up`, as some node does not know which keys to watch."""
        self._mode: m.WatchKeys | None = None  # as the nodes were last told
        self._watched: set[Hashable] = set()
        self._most_watched = 0
        self._arrived: dict[Hashable, None] = {}  # an ordered set of the watched keys that nodes have reported
        self._asked: list[Hashable] = []  # in the last look-up
        self._holders: dict[int, list[tuple[m.Recency, int]]] = {}  # by position in `_asked`

    def is_needed(self) -> bool:
        return self.may_share and (len(self._nodes) > 1 or self._mode is not None)

    def is_due(self) -> bool:
        """Whether there is something to look up, even if no answer changes."""
        return self.is_needed() and (bool(self._arrived) or self._mode is None)

    def receive(self, node: int, reply: m.KeysArrived | m.KeysFound) -> None:
        if isinstance(reply, m.KeysArrived):
            self._arrived.update(dict.fromkeys(reply.keys))
        else:
            for position, recency in reply.rows:
                self._holders.setdefault(position, []).append((recency, node))

    def look_up(
        self, entering: Iterable[Hashable], published: Callable[[], Iterable[Hashable]], every_key: bool
    ) -> None:
        """Ask who holds the keys that are entering answers, and those that nodes have reported."""
        mode = m.WatchKeys(every_key)
        keys, self._arrived = self._arrived, {}
        if mode != self._mode or len(self._watched) > self._most_watched:
            self._mode, self._watched = mode, set()
            m.broadcast(self._outbox, self._nodes, mode)
            keys.update(dict.fromkeys(published()))
            self._most_watched = 2 * len(keys) + SPARE_KEYS
        if not every_key:
            keys.update((key, None) for key in entering if key not in self._watched)
            self._watched.update(keys)
        self._asked = list(keys)
        if keys:
            m.broadcast(self._outbox, self._nodes, m.LookUpKeys(self._asked))

    def evict_outdated(self) -> bool:
        """Evict the outdated rows that the look-up has found. Return whether the answers may yet change."""
        outdated: dict[int, list[Hashable]] = {}
        for position, holders in self._holders.items():
            for _, node in sorted(holders)[:-1]:
                outdated.setdefault(node, []).append(self._asked[position])
        self._holders.clear()
        for node, keys in outdated.items():
            self._outbox[node].append(m.EvictKeys(keys))
        return bool(outdated or self._arrived)
