"""Everything that a coordinator and a node say to each other.

The rules:
- Only the coordinator speaks first. It sends a node one letter (a list of messages), and gets one letter back.
- A node acts on a letter's messages in order. Replies from different nodes may arrive in any order.
- A row is known by its `_seq` in the cluster, here called its id.
- A *space* is a set of columns and the plain top-k queries that rank by them. One protocol runs in each space.
"""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple, TypeAlias

Row: TypeAlias = dict[str, Any]
Point: TypeAlias = list[float]
Recency: TypeAlias = tuple[int, int]  # a row's time and id; without a window, its moment and 0

ID_SIZE = 8  # bytes, when packed
NO_STEP = -(2**63)  # before every window; a step is a window's number


# Orders about rows and time. The rows in them are born at the node, so they are not traffic.


class Check(NamedTuple):
    """Refuse if `Take` would, and change nothing."""

    rows: Any
    delete: list[Hashable]


class Take(NamedTuple):
    """Delete some keys, and then push a `Table` whose rows have these ids. `latest` is as in `Read`."""

    rows: Any
    ids: Any
    delete: list[Hashable]
    latest: Any


class Position(NamedTuple):
    """How far a source has been read. The digest covers the batches' lengths and outer keys."""

    batches: int = 0
    rows: int = 0
    digest: int = 0


class Attach(NamedTuple):
    """Open a source at `start`, or with None close the one that is open."""

    source: Any
    start: Position


class Read(NamedTuple):
    """Push the source's next batch, giving the source's row i the id `first + i * stride`.

    `latest` is the greatest time in the cluster, which `max_jump` counts from. The source's batch j comes at
    `moment + j`, which is how the rows of different nodes are ordered when there is no window.
    """

    first: int
    stride: int
    latest: Any
    moment: int


class Close(NamedTuple):
    """Close the windows up to this step, by advancing to this time."""

    step: int
    time: Any


class Verify(NamedTuple):
    """Refuse unless every held row's values in these columns can be ranked."""

    columns: list[str]


class CountRows(NamedTuple):
    """Reply with a `RowCount`."""


class Reset(NamedTuple):
    """Keep the rows, and forget every query and all that was sent."""


# Orders about keys that two nodes may hold.


class Guard(NamedTuple):
    """Forget the claims so far. With `every_key`, report the key of each row that is in the window or enters it."""

    every_key: bool


class Claim(NamedTuple):
    """Say which of these keys are in the window, and report the others when they enter it."""

    keys: list[Hashable]


class Evict(NamedTuple):
    """Another node has more recent rows of these claimed keys. Drop those in the window, but not those that wait."""

    keys: list[Hashable]


# Orders about plain top-k queries.


class Open(NamedTuple):
    """Begin a space."""

    space: int
    columns: tuple[str, ...]
    whole: bool = True  # send rows whole, and not just as tuples of their ranked values
    everything: bool = False  # send every row
    sample: int = 0  # report the values of one row in so many
    skyline: bool = False  # report the local skyline, and values under 0
    box: bool = False  # report a box around the rows


class Drop(NamedTuple):
    """End a space."""

    space: int


class Bind(NamedTuple):
    """From now on, send each row whose weighted sum reaches `level`: a subscription, or a cut.

    A `stale` one was set without a thought for this node's rows, so the node may answer `Flooded` instead.
    """

    space: int
    id: int
    weights: Point
    level: float
    stale: bool


class Relevel(NamedTuple):
    space: int
    id: int
    level: float


class Unbind(NamedTuple):
    space: int
    ids: list[int]


class Survey(NamedTuple):
    """Count the scores from `low` up, in equal bins as far as `high`."""

    space: int
    weights: Point
    low: float
    high: float
    bins: int


class Band(NamedTuple):
    """From now on, send the local k-skyband."""

    space: int
    k: int


class Filter(NamedTuple):
    """Hold back the rows of the local skyband that one of these points dominates."""

    space: int
    size: int
    values: bytes


class Fetch(NamedTuple):
    """Send these rows whole."""

    space: int
    ids: list[int]


# Orders about all other queries.


class Watch(NamedTuple):
    """Report changes to the node's own answer. `spec` is the query."""

    query: int
    spec: Any


class Forget(NamedTuple):
    query: int


class Candidates(NamedTuple):
    """Count the rows that each of these points dominates in its group, and keep the counts up to date."""

    query: int
    dropped: list[int]
    ids: list[int]
    groups: list[tuple[Hashable, ...]]
    points: list[Point]


# Replies about rows and time.


class Refused(NamedTuple):
    """An order raised this error, and changed nothing."""

    error: Exception


class Columns(NamedTuple):
    """Each column that the node's rows have had, with a mask of the kinds of its values."""

    families: dict[str, int]


class Clock(NamedTuple):
    """The node's time, in steps."""

    lets_close: int = NO_STEP
    last: int = NO_STEP  # the first that covers its latest row
    latest: Any = None  # the greatest time that it knows of, as it was given
    next_change: int | None = None  # the next in which its rows may enter or leave


class Numbered(NamedTuple):
    """Every row that the node has read has an id under this."""

    next_id: int


class Progress(NamedTuple):
    """The outcome of a `Read`, with the step by which the batch's rows will have left the window."""

    position: Position
    expiry: int
    exhausted: bool


class RowCount(NamedTuple):
    """How many rows the node holds, in the window or waiting for it."""

    count: int


class Late(NamedTuple):
    ids: list[int]
    rows: list[Row]


# Replies about keys that two nodes may hold.


class Held(NamedTuple):
    """The rows of claimed keys, each by its key's position in the claim."""

    rows: list[tuple[int, Recency]]


class Sighted(NamedTuple):
    keys: list[Hashable]


# Replies about plain top-k queries.


class Tuples(NamedTuple):
    """Rows for the pool, each sent once. `rows` is empty unless the space sends them whole."""

    space: int
    ids: list[int]
    keys: list[Hashable]
    values: bytes  # float64, row by row
    rows: list[Row]


class Sampled(NamedTuple):
    """A change to the sample, which is no part of the pool. The ids are packed as int64."""

    space: int
    gone: bytes
    ids: bytes
    values: bytes


class Gone(NamedTuple):
    """Rows that were sent have left."""

    space: int
    ids: list[int]


class Fetched(NamedTuple):
    space: int
    ids: list[int]
    rows: list[Row]


class Frontier(NamedTuple):
    """A change to the local skyline."""

    space: int
    removed: list[int]
    ids: list[int]
    values: bytes


class Box(NamedTuple):
    """A box that has grown to hold every row that is not sent."""

    space: int
    low: Point
    high: Point


class Histogram(NamedTuple):
    space: int
    counts: list[int]


class Flooded(NamedTuple):
    """So many arrivals reached a level that the node held them back. The levels must be set afresh."""

    space: int


# Replies about all other queries.


class Shelved(NamedTuple):
    """Rows that have entered one of the node's answers, and were in none."""

    ids: list[int]
    rows: list[Row]


class Partial(NamedTuple):
    """A change to the node's own answer. A point is a row's score, or its values with smaller as better."""

    query: int
    removed: list[int]
    ids: list[int]
    points: list[Point]


class Counts(NamedTuple):
    """Changes to the numbers of the node's rows that candidates dominate."""

    query: int
    ids: list[int]
    changes: list[int]


SpaceOrder: TypeAlias = Bind | Relevel | Unbind | Survey | Band | Filter | Fetch
SpaceReply: TypeAlias = Tuples | Sampled | Gone | Fetched | Frontier | Box | Histogram | Flooded
RowOrder: TypeAlias = Check | Take | Attach | Read | Close | Verify | CountRows | Reset
Order: TypeAlias = RowOrder | Guard | Claim | Evict | Open | Drop | Watch | Forget | Candidates | SpaceOrder
RowReply: TypeAlias = Refused | Columns | Clock | Numbered | Progress | RowCount | Late
Reply: TypeAlias = RowReply | Held | Sighted | Shelved | Partial | Counts | SpaceReply
Message: TypeAlias = Order | Reply
Mail: TypeAlias = dict[int, list[Order]]  # a letter for each of some nodes

_KINDS: tuple[Any, ...] = Message.__args__
_TAGS = {kind: tag for tag, kind in enumerate(_KINDS)}


def broadcast(mail: Mail, nodes: Iterable[int], order: Order) -> None:
    for node in nodes:
        mail[node].append(order)


def pack(letter: list[Any]) -> list[tuple[Any, ...]]:
    """A letter as it travels: plain tuples, which are pickled without the names of classes."""
    return [(_TAGS[type(message)], *message) for message in letter]


def unpack(packed: list[tuple[Any, ...]]) -> list[Any]:
    return [_KINDS[tag](*fields) for tag, *fields in packed]
