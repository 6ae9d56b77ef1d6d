"""What has crossed the network, by the sizes of the THSUB paper and as really serialised."""

import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

from numpy.typing import NDArray

from thsub_engine._core.table.table import Table
from thsub_engine.distributed import messages as m

INT = 4  # bytes, as the paper counts them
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
    by the same kinds. `messages` counts messages, each of which holds all that one end had to say at one time, and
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


def _table_bytes(rows: Table) -> int:
    return sum(_column_bytes(rows[name]) for name in rows.columns)


def _column_bytes(values: NDArray[Any]) -> int:
    """As `_value_bytes`, with no loop in Python for a column of one kind. A round of many groups gains 20%."""
    if values.dtype != object:
        return FLOAT * len(values)
    listed = values.tolist()
    return sum(map(len, listed)) if set(map(type, listed)).issubset(_TEXT) else _value_bytes(listed)


def _keyed(item: Any) -> tuple[int, int]:
    parts = chain.from_iterable(key if isinstance(key, tuple) else (key,) for key in item.keys)
    return len(item.keys), _value_bytes(parts)


def _listed(item: Any) -> tuple[int, int]:
    return len(item.ids), INT * len(item.ids)


def _sampled(change: m.SampleDelta) -> tuple[int, int]:
    return len(change.ids) // m.ID_SIZE, INT * len(change.ids + change.removed) // m.ID_SIZE + len(change.values)


def _changed(removed: list[int], ids: list[int], payload: int = 0) -> tuple[int, int]:
    return len(ids), INT * (len(removed) + len(ids)) + payload


# For each request and reply: its kind of traffic, and a function that gives its numbers of items and of bytes.
_SIZES: dict[type, tuple[str, Callable[[Any], tuple[int, int]]]] = {
    m.PoolRows: ("tuple", lambda sent: (len(sent.ids), INT * len(sent.ids) + len(sent.values))),
    m.SampleDelta: ("sample", _sampled),
    m.PoolDeletes: ("delete", _listed),
    m.Fetch: ("fetch", _listed),
    m.DropThresholds: ("unsubscription", _listed),
    m.AddThreshold: ("subscription", lambda bind: (1, subscription_bytes(len(bind.weights)))),
    m.SetLevel: ("level", lambda _: (1, LEVEL_BYTES)),
    m.CountScores: ("histogram", lambda survey: (1, FLOAT * (len(survey.weights) + 2) + INT)),
    m.Histogram: ("histogram", lambda histogram: (0, INT * len(histogram.counts))),
    m.SkylineDelta: ("skyline", lambda change: _changed(change.removed, change.ids, len(change.values))),
    m.BoundingBox: ("box", lambda box: (1, 2 * FLOAT * len(box.low))),
    m.SetPointFilter: ("filter", lambda request: (request.size, len(request.values))),
    m.AnswerDelta: ("answer", lambda change: _changed(change.removed, change.ids)),
    m.CountDominated: (
        "candidate",
        lambda request: _changed(request.removed, request.ids, _points_bytes(request.points)),
    ),
    m.CountDelta: ("count", lambda counts: (len(counts.ids), 2 * INT * len(counts.ids))),
    m.PartialGroups: ("group", lambda sent: (len(sent.rows), len(sent.gone + sent.groups) + _table_bytes(sent.rows))),
    m.SubscribeGroups: ("query", lambda request: (1, INT + len(repr(request.over)))),
    m.LookUpKeys: ("key", _keyed),
    m.KeysArrived: ("key", _keyed),
    m.LocateKeys: ("key", _keyed),
    m.KeysLocated: ("key", lambda held: (0, 2 * INT * len(held.rows))),
    m.KeyList: ("key", lambda held: (len(held.rows), _table_bytes(held.rows))),
    m.Expire: ("clock", lambda _: (1, FLOAT)),
    m.EvictKeys: ("eviction", _keyed),
    m.KeysFound: ("key", lambda held: (0, (2 * INT + FLOAT) * len(held.rows))),
    m.Subscribe: ("query", lambda watch: (1, INT + len(repr(watch.spec)))),
    m.CloseWindows: ("clock", lambda _: (1, FLOAT)),
    m.NodeTime: ("clock", lambda _: (1, 4 * FLOAT)),
    m.OpenSpace: ("control", lambda request: (1, 2 * INT + _text_bytes(request.columns))),
    m.ColumnFamilies: ("control", lambda columns: (1, _text_bytes(columns.families) + INT * len(columns.families))),
    m.HeldColumns: ("control", lambda columns: (1, _text_bytes(columns.names))),
    m.ReadProgress: ("control", lambda _: (1, 3 * INT + FLOAT)),
}
_CONTROL = ("control", lambda _: (1, INT))
_WITH_ROWS = (m.PoolRows, m.Fetched, m.AnswerRows, m.LateRows)
_NOT_TRAFFIC = {m.CheckPush, m.Push, m.CheckUpdate, m.Update, m.OpenSource, m.Refused}
_UNLESS_UNPICKLABLE = suppress(pickle.PicklingError, TypeError, AttributeError)


class TrafficMeter:
    """Adds up the sizes of messages. `object_bytes` fixes the size of a whole row."""

    def __init__(self, object_bytes: int | None) -> None:
        self._object_bytes = object_bytes
        self._bytes: Counter[str] = Counter()
        self._items: Counter[str] = Counter()
        self._messages = 0
        self._serialised = 0

    def record(self, message: Sequence[m.Request | m.Reply]) -> None:
        if _NOT_TRAFFIC.issuperset(map(type, message)):
            return
        counted = [item for item in message if type(item) not in _NOT_TRAFFIC]
        self._messages += 1
        for item in counted:
            kind, items, size = self._size(item)
            self._items[kind] += items
            self._bytes[kind] += size
        # In one process a row may hold what cannot be pickled, and measuring must not lose it.
        with _UNLESS_UNPICKLABLE:
            self._serialised += len(pickle.dumps(m.pack(counted), pickle.HIGHEST_PROTOCOL))

    def read(self, subscribed_nodes: int) -> Traffic:
        by_kind = dict(self._bytes.most_common())
        items = {kind: self._items[kind] for kind in by_kind}
        return Traffic(self._bytes.total(), self._messages, by_kind, items, self._serialised, subscribed_nodes)

    def _size(self, item: m.Request | m.Reply) -> tuple[str, int, int]:
        if isinstance(item, _WITH_ROWS) and (rows := item.rows):
            fixed, values = self._object_bytes, chain.from_iterable(map(dict.values, rows))
            return "object", len(rows), len(rows) * (fixed or INT) + (0 if fixed else _value_bytes(values))
        kind, size = _SIZES.get(type(item), _CONTROL)
        return kind, *size(item)
