"""Decides when a cluster's windows close: on the slowest node's watermark. `Steps` turns times into steps."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from thsub_engine._core.errors import LateRowError, short_repr
from thsub_engine._core.table.table import Table
from thsub_engine._core.window.steps import Steps
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.rows import Ints
from thsub_engine.planning.spans import core_span, fitted_span
from thsub_engine.queries.spans import Span
from thsub_engine.windows import TimeWindow

LAST_STEP = 2**63 - 1


class PushPlan(NamedTuple):
    """What a pushed batch will do to the watermarks."""

    pieces: list[tuple[int, int, int]]  # each one's start, stop and watermark. Windows close between the pieces
    expiries: Ints  # the step in which each row leaves the window
    greatest_time: Any


class Watermarks:
    def __init__(self, window: TimeWindow) -> None:
        self.closed = m.NO_STEP  # the step of the last closed window
        self.greatest_time: Any = None  # as the user gave it
        self.of_node: dict[int, int] = {}  # the last step that each node lets close
        self.finished_nodes: set[int] = set()  # which will have no more rows, and so hold no window back
        self._window = window
        self._clock = window.clock()
        self._steps = Steps(self._clock)
        self._promised = m.NO_STEP  # may close whatever the nodes' watermarks, as after `advance`
        self._last_entry = m.NO_STEP  # the first step that covers the latest row
        self._next_changes: dict[int, int] = {}  # by node: the next step in which its rows may enter or leave
        self._told: dict[int, int] = {}  # by node: the last step that it was told to close

    def join(self, node: int) -> None:
        self.of_node[node] = self._told[node] = m.NO_STEP

    def leave(self, node: int) -> None:
        del self.of_node[node], self._told[node]
        self._next_changes.pop(node, None)

    def receive(self, node: int, time: m.NodeTime) -> None:
        self.raise_to([node], time.watermark)
        self._last_entry = max(self._last_entry, time.last_entry)
        self._next_changes.pop(node, None)
        if time.next_change is not None:
            self._next_changes[node] = time.next_change
        if time.greatest_time is not None:
            self.greatest_time = self._steps.of_time(time.greatest_time, self.greatest_time)[1]

    def raise_to(self, nodes: Iterable[int], step: int) -> None:
        for node in nodes:
            self.of_node[node] = max(self.of_node[node], step)

    def advance(self, time: Any) -> None:
        step, self.greatest_time = self._steps.of_time(time, self.greatest_time)
        self._promised = max(self._promised, step)

    def finish(self) -> None:
        self._promised = max(self._promised, self._last_entry)

    def due(self) -> int:
        """The last step that may close."""
        active = (step for node, step in self.of_node.items() if node not in self.finished_nodes)
        return max(self._promised, self.closed, min(active, default=max(self.of_node.values(), default=m.NO_STEP)))

    def close_next(self, due: int) -> list[int]:
        """Move to the next window, as far as `due`, in which some rows may change. Return the nodes that hold them."""
        self._promised = due
        self.closed = max(min(min(self._next_changes.values(), default=due), due), self.closed)
        return [node for node, step in self._next_changes.items() if step <= self.closed]

    def closing(self) -> list[m.Request]:
        """The request that brings a new node to the last closed window, if there is one."""
        if self.closed == m.NO_STEP:
            return []
        return [m.CloseWindows(self.closed, self._steps.closing_time(self.closed, self.greatest_time))]

    def catch_up(self, node: int) -> list[m.Request]:
        """What must go before any other request to a node, which is told of closed windows only when it has to be."""
        told, self._told[node] = self._told[node], self.closed
        return [] if told == self.closed else self.closing()

    def forget_what_was_told(self) -> None:
        self._told = dict.fromkeys(self._told, m.NO_STEP)

    def bounds(self, span: Span = None) -> tuple[Any, Any]:
        """The start and end of the last closed window, or of a span of it; or Nones."""
        if self.closed == m.NO_STEP:
            return None, None
        start, end = self._steps.bounds(self.closed, self.greatest_time)
        fitted = fitted_span(self._window, span)
        return start if fitted is None else core_span(self._clock, fitted).start(self.closed), end

    def check_span(self, span: Span) -> None:
        """Raise unless the span suits the window at a node that has had no row yet, and at one that has."""
        fitted_span(self._window, span)
        fitted_span(self._window, span, self._clock.to_dict()["times"] == "naive")

    def plan(self, rows: Table, node: int | None) -> PushPlan:
        """Check the rows' times one by one, as an engine would. Rows for no one node move every node's watermark."""
        others = () if node is None else (step for other, step in self.of_node.items() if other != node)
        furthest = min(others, default=LAST_STEP)
        pieces, expiries, late, greatest_time = self._steps.plan(rows, self.greatest_time, self.due(), furthest)
        if late and self._window.on_late == "raise":
            raise self._late_error(rows, *late, greatest_time)
        return PushPlan(pieces, expiries, greatest_time)

    def _late_error(self, rows: Table, row: int, closed: int, greatest_time: Any) -> LateRowError:
        column, end = self._window.on, self._steps.bounds(closed, greatest_time)[1]
        time = rows.tolist(column)[row]
        cause = "earlier rows of this batch" if closed > self.due() else "advance(), or every node's rows"
        return LateRowError(
            f"row {row}, column {short_repr(column)}: {short_repr(time)} is late: the window that ends at {end} was "
            f"closed by {cause}. {self._steps.late_advice(time, closed, greatest_time)}",
            row,
            column,
        )
