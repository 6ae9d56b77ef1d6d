"""What has crossed the network, by the sizes of the THSUB paper and as really serialised."""

import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

from thsub_engine.distributed import messages as m

INT = 4
FLOAT = 8
_TEXT = (str, bytes)


def tuple_bytes(width: int) -> int:
    return INT + FLOAT * width


def subscription_bytes(width: int) -> int:
    return INT + FLOAT * (width + 1)


LEVEL_BYTES = INT + FLOAT


@dataclass(frozen=True)
class Traffic:
    """Totals, in both directions, since the cluster began.

    `bytes` and `by_kind` take 8 bytes for a float and 4 for an integer. `items` counts rows, subscriptions and so on,
    by the same kinds. `messages` counts letters, each of which holds all that one end had to say at one time, and
    `serialised_bytes` is their pickled length. Rows on their way into a node are not traffic.
    """

    bytes: int
    messages: int
    by_kind: Mapping[str, int]
    items: Mapping[str, int]
    serialised_bytes: int
    subscribed_nodes: int  # that hold a subscription or a cut now


def _points_bytes(points: list[m.Point]) -> int:
    return FLOAT * len(points) * len(points[0]) if points else 0


def _text_bytes(names: Iterable[str]) -> int:
    return sum(map(len, names))


def _value_bytes(values: Iterable[object]) -> int:
    return sum([len(value) if isinstance(value, _TEXT) else FLOAT for value in values])


def _keyed(message: Any) -> tuple[int, int]:
    parts = chain.from_iterable(key if isinstance(key, tuple) else (key,) for key in message.keys)
    return len(message.keys), _value_bytes(parts)


def _listed(message: Any) -> tuple[int, int]:
    return len(message.ids), INT * len(message.ids)


def _sampled(change: m.Sampled) -> tuple[int, int]:
    return len(change.ids) // m.ID_SIZE, INT * len(change.ids + change.gone) // m.ID_SIZE + len(change.values)


def _changed(removed: list[int], ids: list[int], payload: int = 0) -> tuple[int, int]:
    return len(ids), INT * (len(removed) + len(ids)) + payload


# For each message: its kind, and its numbers of items and of bytes.
_PRICES: dict[type, tuple[str, Callable[[Any], tuple[int, int]]]] = {
    m.Tuples: ("tuple", lambda sent: (len(sent.ids), INT * len(sent.ids) + len(sent.values))),
    m.Sampled: ("sample", _sampled),
    m.Gone: ("delete", _listed),
    m.Fetch: ("fetch", _listed),
    m.Unbind: ("unsubscription", _listed),
    m.Bind: ("subscription", lambda bind: (1, subscription_bytes(len(bind.weights)))),
    m.Relevel: ("level", lambda _: (1, LEVEL_BYTES)),
    m.Survey: ("histogram", lambda survey: (1, FLOAT * (len(survey.weights) + 2) + INT)),
    m.Histogram: ("histogram", lambda histogram: (0, INT * len(histogram.counts))),
    m.Frontier: ("skyline", lambda change: _changed(change.removed, change.ids, len(change.values))),
    m.Box: ("box", lambda box: (1, 2 * FLOAT * len(box.low))),
    m.Filter: ("filter", lambda order: (order.size, len(order.values))),
    m.Partial: ("answer", lambda change: _changed(change.removed, change.ids)),
    m.Candidates: ("candidate", lambda order: _changed(order.dropped, order.ids, _points_bytes(order.points))),
    m.Counts: ("count", lambda counts: (len(counts.ids), 2 * INT * len(counts.ids))),
    m.Claim: ("key", _keyed),
    m.Sighted: ("key", _keyed),
    m.Evict: ("eviction", _keyed),
    m.Held: ("key", lambda held: (0, (2 * INT + FLOAT) * len(held.rows))),
    m.Watch: ("query", lambda watch: (1, INT + len(repr(watch.spec)))),
    m.Close: ("clock", lambda _: (1, FLOAT)),
    m.Clock: ("clock", lambda _: (1, 4 * FLOAT)),
    m.Open: ("control", lambda order: (1, 2 * INT + _text_bytes(order.columns))),
    m.Columns: ("control", lambda columns: (1, _text_bytes(columns.families) + INT * len(columns.families))),
    m.Progress: ("control", lambda _: (1, 3 * INT + FLOAT)),
}
_CONTROL = ("control", lambda _: (1, INT))
_WITH_ROWS = (m.Tuples, m.Fetched, m.Shelved, m.Late)
_FREE = {m.Check, m.Take, m.Attach, m.Refused}
_UNLESS_UNPICKLABLE = suppress(pickle.PicklingError, TypeError, AttributeError)


class Meter:
    """Adds up letters. `object_bytes` fixes the size of a whole row."""

    def __init__(self, object_bytes: int | None) -> None:
        self._object_bytes = object_bytes
        self._bytes: Counter[str] = Counter()
        self._items: Counter[str] = Counter()
        self._letters = 0
        self._serialised = 0

    def record(self, letter: Sequence[m.Message]) -> None:
        if _FREE.issuperset(map(type, letter)):
            return
        counted = [message for message in letter if type(message) not in _FREE]
        self._letters += 1
        for message in counted:
            kind, items, size = self._price(message)
            self._items[kind] += items
            self._bytes[kind] += size
        # In one process a row may hold what cannot be pickled, and measuring must not lose it.
        with _UNLESS_UNPICKLABLE:
            self._serialised += len(pickle.dumps(m.pack(counted), pickle.HIGHEST_PROTOCOL))

    def read(self, subscribed_nodes: int) -> Traffic:
        by_kind = dict(self._bytes.most_common())
        items = {kind: self._items[kind] for kind in by_kind}
        return Traffic(self._bytes.total(), self._letters, by_kind, items, self._serialised, subscribed_nodes)

    def _price(self, message: m.Message) -> tuple[str, int, int]:
        if isinstance(message, _WITH_ROWS) and (rows := message.rows):
            fixed, values = self._object_bytes, chain.from_iterable(map(dict.values, rows))
            return "object", len(rows), len(rows) * (fixed or INT) + (0 if fixed else _value_bytes(values))
        kind, price = _PRICES.get(type(message), _CONTROL)
        return kind, *price(message)
