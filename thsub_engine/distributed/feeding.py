"""The coordinator's end of `feed`: which nodes read next, and what a lost node must replay."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from thsub_engine.distributed import messages as m
from thsub_engine.distributed.sources import Source
from thsub_engine.distributed.timekeeper import Timekeeper

MOST_REBUILDS = 3  # of one node with no new batch in between: its source may be what kills it


class Mark(NamedTuple):
    """How the batches from `start` on were read, as far as the next mark."""

    start: m.Position
    letter: list[m.Order]
    expiry: int  # the step by which their rows have left the window


@dataclass
class Lane:
    """One node's source."""

    replayable: bool  # the node holds nothing but this source's rows
    position: m.Position = field(default_factory=m.Position)
    marks: deque[Mark] = field(default_factory=deque)
    letter: list[m.Order] = field(default_factory=list)  # the last that was sent
    awaited: bool = False  # no reply to it has come
    first_id: int = 0
    exhausted: bool = False
    rebuilds: int = 0
    earlier_clock: int = m.NO_STEP  # before the node's last batch


class Feed:
    def __init__(
        self, source: Source, empty_nodes: set[int], nodes: set[int], time: Timekeeper | None, moment: int
    ) -> None:
        """The sources' first batches come at `moment`."""
        self.source = source
        self._moment = moment
        self.lanes = {node: Lane(node in empty_nodes) for node in sorted(nodes)}
        self._time = time
        self._stride = len(nodes)
        self._unread: set[int] = set(nodes)  # whose sources are not yet open

    def number_from(self, next_id: int) -> None:
        """Deal the ids from `next_id` up to the nodes in turn, so that none need ask for them."""
        for turn, lane in enumerate(self.lanes.values()):
            lane.first_id = next_id + turn - self._stride * lane.position.rows

    def next_moment(self) -> int:
        """One that comes after every batch so far."""
        return self._moment + 1 + max((lane.position.batches for lane in self.lanes.values()), default=0)

    def is_done(self) -> bool:
        return all(lane.exhausted for lane in self.lanes.values())

    def post_reads(self, mail: m.Mail) -> None:
        """In a window, a node two batches ahead of the slowest source waits, so that its rows do not pile up."""
        time = self._time
        reading = {node: lane for node, lane in self.lanes.items() if not lane.exhausted}
        slowest = min((time.clocks[node] for node in reading), default=m.NO_STEP) if time else m.NO_STEP
        for node, lane in reading.items():
            if lane.earlier_clock > slowest:
                continue
            if node in self._unread:
                self._unread.remove(node)
                mail[node].append(m.Attach(self.source, lane.position))
            lane.letter = [m.Read(lane.first_id, self._stride, time.latest if time else None, self._moment)]
            if time:
                lane.earlier_clock = time.clocks[node]
                mail[node] += time.catch_up(node)
            mail[node].append(lane.letter[0])
            lane.awaited = True
            if time and (closing := time.closing()):
                lane.letter.insert(0, closing)

    def repost_reads(self, mail: m.Mail) -> None:
        """Ask again for the batches that nodes died over, so that a death changes no delta."""
        for node, lane in self.lanes.items():
            if lane.awaited:
                mail[node] += lane.letter

    def hear(self, node: int, progress: m.Progress) -> None:
        lane = self.lanes[node]
        has_rows = progress.position.rows > lane.position.rows  # an empty batch is replayed under the mark before it
        if has_rows and (self._time or not lane.marks or lane.marks[-1].letter != lane.letter):
            lane.marks.append(Mark(lane.position, lane.letter, progress.expiry))
        self._drop_expired_marks(lane)
        lane.position, lane.exhausted = progress.position, progress.exhausted
        lane.awaited, lane.rebuilds = False, 0

    def obstacle(self, node: int) -> str | None:
        """Why a node cannot be rebuilt, if it cannot."""
        lane = self.lanes[node]
        if not lane.replayable:
            return "it has died, and it held rows that this feed's source cannot replay"
        return f"it was rebuilt {MOST_REBUILDS} times, and died each time" if lane.rebuilds >= MOST_REBUILDS else None

    def replay(self, node: int) -> Iterator[tuple[list[m.Order], m.Position]]:
        """The letters that give a new node the rows that the lost one held, each with where it must have got to."""
        lane = self.lanes[node]
        lane.rebuilds += 1
        self._drop_expired_marks(lane)
        positions = [*(mark.start for mark in lane.marks), lane.position]
        yield [m.Attach(self.source, positions[0])], positions[0]
        for mark, stop in zip(lane.marks, positions[1:], strict=True):
            for _ in range(mark.start.batches, stop.batches):
                yield mark.letter, stop

    def _drop_expired_marks(self, lane: Lane) -> None:
        while self._time and lane.marks and lane.marks[0].expiry <= self._time.closed:
            lane.marks.popleft()
