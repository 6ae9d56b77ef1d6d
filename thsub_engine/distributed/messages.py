"""Everything that a coordinator and a node say to each other.

The rules:
- Only the coordinator speaks first. It sends a node one message, a list of requests, and gets one list of replies.
- A node acts on a message's requests in order. Different nodes' replies may arrive in any order.
- A row is known by its `_seq` in the cluster, here called its id. A step is the number of a window.
- A *space* is a set of columns, and the top-k queries over all rows that rank by them. Each runs one protocol.
- For a query over groups, nodes send partial aggregates.
- Every other query is *merged*: each node answers it on its own rows, and the coordinator merges those answers.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, TypeAlias

Row: TypeAlias = dict[str, Any]
Point: TypeAlias = list[float]
Recency: TypeAlias = tuple[int, int]  # a row's time and id; without a window, its batch number and 0
Source: TypeAlias = Callable[[int, int], Iterable[Any]]  # (node, start): the node's batches, less the first `start`

ID_SIZE = 8  # bytes, when packed
NO_STEP = -(2**63)  # before every window


# Rows and time. The rows in these requests count as born at the node, so they are not traffic.


class Push(NamedTuple):
    """Delete some keys, and then push a `Table` whose rows have these ids."""

    rows: Any
    ids: Any
    delete: list[Hashable]
    greatest_time: Any  # in the cluster, which `max_jump` counts from


class Update(NamedTuple):
    """Merge the rows of a `Table`, which have these ids, into those held for their keys."""

    rows: Any
    ids: Any
    add: tuple[str, ...]
    is_checked: bool  # by `CheckUpdate`. If not, the node checks the sums now, and may refuse


class CheckUpdate(NamedTuple):
    """Refuse if the sums of this update cannot be made, or fail the `Checks`. Change nothing."""

    rows: Any
    add: tuple[str, ...]


class Expire(NamedTuple):
    """Remove the rows whose expiry time is at most `time`, and from now on those that come with one."""

    mark: int  # the time as the core compares it
    time: Any


class Forget(NamedTuple):
    """Drop the versions, less than `before`, of the keys that have no row."""

    before: Any


class MarkKinds(NamedTuple):
    """Reply: what the versions and the expiry times have been, in the words of a checkpoint."""

    versions: str = "none"
    expiries: str = "none"


class CheckPush(NamedTuple):
    """Refuse if `Push` would, and change nothing."""

    rows: Any
    delete: list[Hashable]


class Checks(NamedTuple):
    """From now on, refuse the rows of a source, and the sums of an update, that an engine with these queries would."""

    queries: dict[str, Any]
    families: dict[str, int]  # as in `ColumnFamilies`, for the whole cluster
    kinds: MarkKinds = MarkKinds()  # likewise


class CheckHeld(NamedTuple):
    """Refuse unless every held row passes these checks. The fields are those of `Checks`."""

    queries: dict[str, Any]
    families: dict[str, int]


class RecheckColumns(NamedTuple):
    """Reply with `ColumnFamilies`, with those of these names that are paths, and less the lists that have left them."""

    columns: list[str]


class Refused(NamedTuple):
    """Reply: a request raised this error, and changed nothing."""

    error: Exception


class SourcePosition(NamedTuple):
    """How far a source has been read. The digest covers each batch's length, first key and last key."""

    batches: int = 0
    rows: int = 0
    digest: int = 0


class OpenSource(NamedTuple):
    """Open a source at `start`, or with None close the one that is open."""

    source: Source | None
    start: SourcePosition


class ReadBatch(NamedTuple):
    """Push the source's next batch."""

    first_id: int  # the source's row i gets the id `first_id + i * stride`
    stride: int
    greatest_time: Any
    first_batch_number: int  # its batch j gets this plus j, which orders nodes' rows when there is no window


class ReadProgress(NamedTuple):
    """Reply to `ReadBatch`."""

    position: SourcePosition
    expiry: int  # the step by which the batch's rows will have left the window
    exhausted: bool


class NextId(NamedTuple):
    """Reply: every row that the node has read has an id under this."""

    next_id: int


class ColumnFamilies(NamedTuple):
    """Reply: each column that the node's rows have had, with a mask of the families of its values."""

    families: dict[str, int]


class HeldColumns(NamedTuple):
    """Reply: the columns that the node's rows have now, unless the cluster's are declared."""

    names: tuple[str, ...]


class NodeTime(NamedTuple):
    """Reply: how far the node's rows have come in time."""

    watermark: int = NO_STEP  # the last step that they let close
    last_entry: int = NO_STEP  # the first step that covers the latest of them
    greatest_time: Any = None  # that the node knows of, as it was given
    next_change: int | None = None  # the next step in which some may enter or leave


class LateRows(NamedTuple):
    """Reply: the rows for `Changes.late`."""

    ids: list[int]
    rows: list[Row]


class CloseWindows(NamedTuple):
    """Close the windows up to this step, by advancing to this time."""

    step: int
    time: Any


class CountRows(NamedTuple):
    """Count the held rows, in the window or waiting for it, and the keys that have a row or a version."""


class RowCount(NamedTuple):
    """Reply to `CountRows`."""

    held: int
    keys: int


class Reset(NamedTuple):
    """Keep the rows, and forget every query and all that was sent."""


# Keys that two nodes may hold.


class WatchKeys(NamedTuple):
    """Stop watching the keys looked up so far. With `every_key`, report each key that is in the window or enters it."""

    every_key: bool


class LookUpKeys(NamedTuple):
    """Say which of these keys are in the window, and watch for the others."""

    keys: list[Hashable]


class KeysFound(NamedTuple):
    """Reply to `LookUpKeys`: the position of each key that was found, and how recent its row is."""

    rows: list[tuple[int, Recency]]


class KeysArrived(NamedTuple):
    """Reply: these watched keys have entered the window."""

    keys: list[Hashable]


class EvictKeys(NamedTuple):
    """Drop these keys' rows from the window, since another node has later ones. Rows that still wait stay."""

    keys: list[Hashable]


class LocateKeys(NamedTuple):
    """Say which of these keys have a row or a version, in a cluster without a window."""

    keys: list[Hashable]


class KeysLocated(NamedTuple):
    """Reply to `LocateKeys`: the position of each such key, and the number of its last batch."""

    rows: list[tuple[int, int]]


class ListKeys(NamedTuple):
    """List the keys that have a row or a version."""


class KeyList(NamedTuple):
    """Reply to `ListKeys`: a `Table` with the key's columns."""

    rows: Any


# Spaces.


class OpenSpace(NamedTuple):
    """Begin a space, and say what the node must report unasked."""

    space: int
    columns: tuple[str, ...]
    whole_rows: bool = True  # send rows whole, and not just their ranked values
    every_row: bool = False
    sample_stride: int = 0  # report the values of one row in so many
    skyline: bool = False  # report the local skyline, and a box if a value is under 0
    box: bool = False  # report a box around the rows


class CloseSpace(NamedTuple):
    space: int


class AddThreshold(NamedTuple):
    """From now on, send each row whose score under `weights` reaches `level`."""

    space: int
    id: int
    weights: Point
    level: float
    stale: bool  # the level was chosen before this node's rows were known, so it may reply `TooManyRows`


class SetLevel(NamedTuple):
    """Move a threshold."""

    space: int
    id: int
    level: float


class DropThresholds(NamedTuple):
    space: int
    ids: list[int]


class PoolRows(NamedTuple):
    """Reply: rows for the pool, each sent once."""

    space: int
    ids: list[int]
    keys: list[Hashable]
    values: bytes  # float64, row by row
    exact: list[tuple[int, int, Any]]  # the row, the column and the value, wherever a float may have lost something
    rows: list[Row]  # empty unless the space sends whole rows


class PoolDeletes(NamedTuple):
    """Reply: rows that were sent to the pool have left the node."""

    space: int
    ids: list[int]


class TooManyRows(NamedTuple):
    """Reply: so many rows reached a threshold that the node held them back. The levels must be set afresh."""

    space: int


class Fetch(NamedTuple):
    """Send these rows of the pool whole."""

    space: int
    ids: list[int]


class Fetched(NamedTuple):
    """Reply to `Fetch`."""

    space: int
    ids: list[int]
    rows: list[Row]


class CountScores(NamedTuple):
    """Count the scores from `low` up, in equal bins as far as `high`."""

    space: int
    weights: Point
    low: float
    high: float
    bins: int


class Histogram(NamedTuple):
    """Reply to `CountScores`."""

    space: int
    counts: list[int]


class SendSkyband(NamedTuple):
    """From now on, send the rows of the local k-skyband."""

    space: int
    k: int


class SetPointFilter(NamedTuple):
    """Hold back the rows of the local skyband that one of these `size` packed points dominates."""

    space: int
    size: int
    values: bytes


class SampleDelta(NamedTuple):
    """Reply: a change to the sample, which is no part of the pool. The ids are packed as int64."""

    space: int
    removed: bytes
    ids: bytes
    values: bytes


class SkylineDelta(NamedTuple):
    """Reply: a change to the local skyline."""

    space: int
    removed: list[int]
    ids: list[int]
    values: bytes


class BoundingBox(NamedTuple):
    """Reply: the box that holds every unsent row has grown."""

    space: int
    low: Point
    high: Point


# Merged queries.


class Subscribe(NamedTuple):
    """From now on, report changes to the node's own answer to a query."""

    query: int
    spec: Any


class Unsubscribe(NamedTuple):
    query: int


class AnswerRows(NamedTuple):
    """Reply: whole rows that have entered one of the node's answers, and were in none."""

    ids: list[int]
    rows: list[Row]


class AnswerDelta(NamedTuple):
    """Reply: a change to the node's own answer. A point is a row's score, or its values with smaller as better."""

    query: int
    removed: list[int]
    ids: list[int]
    points: list[Point]


class CountDominated(NamedTuple):
    """Change the candidates of a top-k dominating query. Keep counting the rows that each dominates in its group."""

    query: int
    removed: list[int]
    ids: list[int]
    groups: list[Row]  # the candidates' values in the `per` columns
    points: list[Point]


class CountDelta(NamedTuple):
    """Reply: changes to the numbers of the node's rows that candidates dominate."""

    query: int
    ids: list[int]
    changes: list[int]


# Queries over groups.


class SubscribeGroups(NamedTuple):
    """From now on, report changes to the partial rows of a `GroupBy` over a span. See `partial_groups.py`."""

    number: int
    over: Any
    span: Any


class UnsubscribeGroups(NamedTuple):
    number: int


class PartialGroups(NamedTuple):
    """Reply: the changes to one part's rows. The node numbers its groups, and packs those numbers as int32."""

    number: int
    part: int
    gone: bytes  # the groups that have no row any more
    groups: bytes  # those of `rows`
    rows: Any  # a `Table` of the new and the changed rows


CheckRequest: TypeAlias = CheckPush | CheckUpdate | Checks | CheckHeld | RecheckColumns
ChangeRequest: TypeAlias = Push | Update | Expire | Forget
RowRequest: TypeAlias = ChangeRequest | CheckRequest | OpenSource | ReadBatch | CloseWindows | CountRows | Reset
KeyRequest: TypeAlias = WatchKeys | LookUpKeys | EvictKeys | LocateKeys | ListKeys
ThresholdRequest: TypeAlias = AddThreshold | SetLevel | DropThresholds
SpaceRequest: TypeAlias = ThresholdRequest | Fetch | CountScores | SendSkyband | SetPointFilter
MergeRequest: TypeAlias = Subscribe | Unsubscribe | CountDominated | SubscribeGroups | UnsubscribeGroups
Request: TypeAlias = RowRequest | KeyRequest | OpenSpace | CloseSpace | SpaceRequest | MergeRequest

RowReply: TypeAlias = Refused | ReadProgress | NextId | ColumnFamilies | HeldColumns | MarkKinds | NodeTime | LateRows
SurveyReply: TypeAlias = RowCount | KeysLocated | KeyList
PoolReply: TypeAlias = PoolRows | PoolDeletes | TooManyRows | Fetched
SpaceReply: TypeAlias = PoolReply | Histogram | SampleDelta | SkylineDelta | BoundingBox
MergeReply: TypeAlias = AnswerRows | AnswerDelta | CountDelta | PartialGroups
Reply: TypeAlias = RowReply | SurveyReply | KeysFound | KeysArrived | SpaceReply | MergeReply

Outbox: TypeAlias = dict[int, list[Request]]  # the message that waits to go to each of some nodes

_KINDS: tuple[Any, ...] = (Request | Reply).__args__
_TAGS = {kind: tag for tag, kind in enumerate(_KINDS)}


def broadcast(outbox: Outbox, nodes: Iterable[int], request: Request) -> None:
    for node in nodes:
        outbox[node].append(request)


def pack(message: list[Any]) -> list[tuple[Any, ...]]:
    """Turn a message into plain tuples, which are pickled without the names of classes."""
    return [(_TAGS[type(item)], *item) for item in message]


def unpack(packed: list[tuple[Any, ...]]) -> list[Any]:
    return [_KINDS[tag](*fields) for tag, *fields in packed]
