"""The coordinator's end of `feed`: which nodes read next, and what a lost node must replay."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from thsub_engine.distributed import messages as m
from thsub_engine.distributed.coordinator.watermarks import Watermarks

MOST_REBUILDS = 3  # of one node with no new batch in between: its source may be what kills it


class ReplayPoint(NamedTuple):
    """How a source's batches were read, from `start` as far as the next such point."""

    start: m.SourcePosition
    message: list[m.Request]
    expiry: int  # the step by which their rows have left the window


@dataclass
class SourceState:
    """What the coordinator knows of one node's source."""

    replayable: bool  # the node holds nothing but this source's rows
    position: m.SourcePosition = field(default_factory=m.SourcePosition)
    replay_points: deque[ReplayPoint] = field(default_factory=deque)
    message: list[m.Request] = field(default_factory=list)  # the last read, as a new node would need it
    awaited: bool = False  # no reply to it has come
    first_id: int = 0  # see `ReadBatch`
    exhausted: bool = False
    rebuilds: int = 0  # since the last batch
    earlier_watermark: int = m.NO_STEP  # before the last batch


class Feed:
    def __init__(
        self, source: m.Source, empty_nodes: set[int], nodes: set[int], time: Watermarks | None, first_batch_number: int
    ) -> None:
        self.source = source
        self.states = {node: SourceState(node in empty_nodes) for node in sorted(nodes)}
        self._first_batch_number = first_batch_number
        self._time = time
        self._stride = len(nodes)
        self._unopened = set(nodes)

    def number_from(self, next_id: int) -> None:
        """Give the ids from `next_id` up to the nodes in turn, so that none need ask for them."""
        for turn, state in enumerate(self.states.values()):
            state.first_id = next_id + turn - self._stride * state.position.rows

    def next_batch_number(self) -> int:
        """A number above those of all the batches so far."""
        return self._first_batch_number + 1 + max((state.position.batches for state in self.states.values()), default=0)

    def is_done(self) -> bool:
        return all(state.exhausted for state in self.states.values())

    def due_nodes(self) -> list[int]:
        """The nodes that read in this round. One that is two batches ahead in time waits, or its rows would pile up."""
        time = self._time
        reading = {node: state for node, state in self.states.items() if not state.exhausted}
        slowest = min((time.of_node[node] for node in reading), default=m.NO_STEP) if time else m.NO_STEP
        return [node for node, state in reading.items() if state.earlier_watermark <= slowest]

    def post_reads(self, nodes: list[int], outbox: m.Outbox, expiry: list[m.Expire]) -> None:
        """Ask each of these nodes for its next batch. `expiry` has the last `Expire`, which a replay must repeat."""
        time = self._time
        for node in nodes:
            state = self.states[node]
            if node in self._unopened:
                self._unopened.remove(node)
                outbox[node].append(m.OpenSource(self.source, state.position))
            if time:
                state.earlier_watermark = time.of_node[node]
                outbox[node] += time.catch_up(node)
            greatest_time = time and time.greatest_time
            read = m.ReadBatch(state.first_id, self._stride, greatest_time, self._first_batch_number)
            outbox[node].append(read)
            state.message, state.awaited = [*time.closing(), read] if time else [*expiry, read], True

    def repost_reads(self, outbox: m.Outbox, checks: m.Checks) -> None:
        """Ask again for the batches that nodes died over, so that a death changes no delta."""
        for node, state in self.states.items():
            if state.awaited:
                outbox[node] += [checks, *state.message]

    def receive(self, node: int, progress: m.ReadProgress) -> None:
        state, points = self.states[node], self.states[node].replay_points
        has_rows = progress.position.rows > state.position.rows  # an empty batch is replayed under the point before it
        if has_rows and (self._time or not points or points[-1].message != state.message):
            points.append(ReplayPoint(state.position, state.message, progress.expiry))
        self._drop_expired_points(state)
        state.position, state.exhausted = progress.position, progress.exhausted
        state.awaited, state.rebuilds = False, 0

    def why_not_rebuild(self, node: int) -> str | None:
        """The reason that a dead node cannot be rebuilt, if it cannot."""
        state = self.states[node]
        if not state.replayable:
            return "it has died, and it held rows that this feed's source cannot replay"
        return f"it was rebuilt {MOST_REBUILDS} times, and died each time" if state.rebuilds >= MOST_REBUILDS else None

    def replay(self, node: int) -> Iterator[tuple[list[m.Request], m.SourcePosition]]:
        """Yield the messages that give a new node the dead one's rows, each with the next position to check."""
        state = self.states[node]
        state.rebuilds += 1
        self._drop_expired_points(state)
        positions = [*(point.start for point in state.replay_points), state.position]
        yield [m.OpenSource(self.source, positions[0])], positions[0]
        for point, stop in zip(state.replay_points, positions[1:], strict=True):
            for _ in range(point.start.batches, stop.batches):
                yield point.message, stop

    def _drop_expired_points(self, state: SourceState) -> None:
        while self._time and state.replay_points and state.replay_points[0].expiry <= self._time.closed:
            state.replay_points.popleft()
