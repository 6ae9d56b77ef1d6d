"""Both ends of the rule that a key has one row in the cluster, for keys that nodes were fed and nobody else has seen.

If two nodes hold a key, the less recent row is outdated. Outdated rows do no harm while they are in no answer: a row
that the true top k or skyband lacks is beaten by k rows of that answer, outdated rows or none. So only the keys that
enter answers are claimed from the nodes, and the outdated rows among them evicted. A node that lacks a claimed key
says so when it comes.

The exception is a top-k dominating query, whose scores count every row. For that, nodes report every key.
"""

from collections.abc import Callable, Hashable, Iterable

from thsub_engine._core.cluster.claims import Lookout
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.columns import keys_of
from thsub_engine.distributed.holdings import Holdings

SPARE_CLAIMS = 4096  # claims are renewed when they have grown by this many, and to twice as many


class Referee:
    """The coordinator's end."""

    def __init__(self, mail: m.Mail, nodes: set[int]) -> None:
        self._may_share = False
        self._mail = mail
        self._nodes = nodes
        self.forget()

    def forget(self) -> None:
        """Start again at the next `claim`, as some node knows nothing of those so far."""
        self._guard: m.Guard | None = None
        self._claimed: set[Hashable] = set()
        self._renew_at = -1  # so many claims
        self._sighted: dict[Hashable, None] = {}
        self._asked: list[Hashable] = []
        self._holders: dict[int, list[tuple[m.Recency, int]]] = {}  # by position in `_asked`

    def suspect(self) -> None:
        """From now on, two nodes may hold one key."""
        if not self._may_share:
            self._may_share, self._renew_at = True, -1

    def is_needed(self) -> bool:
        return self._may_share and (len(self._nodes) > 1 or self._guard is not None)

    def is_due(self) -> bool:
        """Whether there is something to claim, even if no answer changes."""
        return self.is_needed() and (bool(self._sighted) or self._renew_at < 0)

    def receive(self, node: int, reply: m.Sighted | m.Held) -> None:
        if isinstance(reply, m.Sighted):
            self._sighted.update(dict.fromkeys(reply.keys))
        else:
            for position, recency in reply.rows:
                self._holders.setdefault(position, []).append((recency, node))

    def claim(self, entering: Iterable[Hashable], published: Callable[[], Iterable[Hashable]], counts: bool) -> None:
        """Ask who holds the keys of rows that may enter answers. `counts` says that some query counts every row."""
        guard = m.Guard(every_key=counts)
        keys, self._sighted = self._sighted, {}
        if guard != self._guard or len(self._claimed) > self._renew_at:
            self._guard, self._claimed = guard, set()
            m.broadcast(self._mail, self._nodes, guard)
            keys.update(dict.fromkeys(published()))
            self._renew_at = 2 * len(keys) + SPARE_CLAIMS
        if not guard.every_key:
            keys.update((key, None) for key in entering if key not in self._claimed)
            self._claimed.update(keys)
        self._asked = list(keys)
        if keys:
            m.broadcast(self._mail, self._nodes, m.Claim(self._asked))

    def judge(self) -> bool:
        """Once the claims have been answered: evict outdated rows. Return whether the answers may yet change."""
        outdated: dict[int, list[Hashable]] = {}
        for position, holders in self._holders.items():
            for _, node in sorted(holders)[:-1]:
                outdated.setdefault(node, []).append(self._asked[position])
        self._holders.clear()
        for node, keys in outdated.items():
            self._mail[node].append(m.Evict(keys))
        return bool(outdated or self._sighted)


class Witness:
    """A node's end."""

    def __init__(self, holdings: Holdings) -> None:
        self._holdings = holdings
        self._lookout: Lookout | None = None

    def guard(self, every_key: bool) -> None:
        self.close()
        self._lookout = Lookout(self._holdings.pipeline, self._holdings.numbering, every_key)
        self._holdings.engine.attach(self._lookout)
        self.report()

    def close(self) -> None:
        lookout, self._lookout = self._lookout, None
        if lookout:
            self._holdings.engine.detach(lookout)
            lookout.close()

    def claim(self, keys: list[Hashable]) -> None:
        assert self._lookout
        if held := self._lookout.claim(keys):
            self._holdings.reply(m.Held(held))

    def evict(self, keys: list[Hashable]) -> None:
        self._holdings.evict(keys)
        self.claim(keys)

    def report(self) -> None:
        if self._lookout and self._lookout.has_news:
            self._holdings.reply(m.Sighted(keys_of(self._lookout.sightings(), self._holdings.key)))
