"""When a cluster's windows close: on the slowest node's clock. Windows are counted in steps; see `_core/steps.pyx`."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from thsub_engine._core.errors import LateRowError, short_repr
from thsub_engine._core.table.table import Table
from thsub_engine._core.window.steps import Steps
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.columns import Ints
from thsub_engine.windows import TimeWindow

LAST_STEP = 2**63 - 1


class Plan(NamedTuple):
    """What a batch will do to the clocks."""

    # The start and stop of each piece, and the last step that it lets close. Windows close between the pieces.
    pieces: list[tuple[int, int, int]]
    leaves: Ints  # the step in which each row does
    latest: Any


class Timekeeper:
    def __init__(self, window: TimeWindow) -> None:
        self.closed = m.NO_STEP
        self.latest: Any = None
        self.clocks: dict[int, int] = {}  # the last step that each node lets close
        self.released: set[int] = set()  # nodes that have no more to say, and so hold nothing back
        self._window = window
        self._steps = Steps(window.clock())
        self._granted = m.NO_STEP  # by `advance`, `finish` or a closed window: never taken back
        self._last = m.NO_STEP  # the first step that covers the latest row
        self._next_changes: dict[int, int] = {}
        self._told: dict[int, int] = {}  # the last step that each node was told to close

    def join(self, node: int) -> None:
        self.clocks[node] = self._told[node] = m.NO_STEP

    def leave(self, node: int) -> None:
        del self.clocks[node], self._told[node]
        self._next_changes.pop(node, None)

    def hear(self, node: int, clock: m.Clock) -> None:
        self.credit([node], clock.lets_close)
        self._last = max(self._last, clock.last)
        self._next_changes.pop(node, None)
        if clock.next_change is not None:
            self._next_changes[node] = clock.next_change

    def note(self, time: Any) -> None:
        """Take a time that a row has had. It is an error if one has a zone and another has none."""
        self.latest = self._steps.of_time(time, self.latest)[1]

    def credit(self, nodes: Iterable[int], step: int) -> None:
        for node in nodes:
            self.clocks[node] = max(self.clocks[node], step)

    def advance(self, time: Any) -> None:
        step, self.latest = self._steps.of_time(time, self.latest)
        self._granted = max(self._granted, step)

    def finish(self) -> None:
        self._granted = max(self._granted, self._last)

    def due(self) -> int:
        """The last step that may close."""
        holding = (step for node, step in self.clocks.items() if node not in self.released)
        return max(self._granted, self.closed, min(holding, default=max(self.clocks.values(), default=m.NO_STEP)))

    def close_next(self, due: int) -> list[int]:
        """Move to the next window, as far as `due`, in which some rows may change. Return the nodes that hold them."""
        self._granted = due
        self.closed = max(min(min(self._next_changes.values(), default=due), due), self.closed)
        return [node for node, step in self._next_changes.items() if step <= self.closed]

    def closing(self) -> m.Close | None:
        if self.closed == m.NO_STEP:
            return None
        return m.Close(self.closed, self._steps.closing_time(self.closed, self.latest))

    def catch_up(self, node: int) -> list[m.Order]:
        """What a node must hear first: it is told of a closed window only when that matters to it."""
        if self._told[node] == self.closed or (order := self.closing()) is None:
            return []
        self._told[node] = self.closed
        return [order]

    def forget_what_was_told(self) -> None:
        self._told = dict.fromkeys(self._told, m.NO_STEP)

    def bounds(self) -> tuple[Any, Any]:
        return (None, None) if self.closed == m.NO_STEP else self._steps.bounds(self.closed, self.latest)

    def plan(self, rows: Table, node: int | None) -> Plan:
        """Judge the rows one by one, as an engine would. Rows for no one node move every node's clock."""
        others = () if node is None else (step for other, step in self.clocks.items() if other != node)
        pieces, leaves, late, latest = self._steps.plan(rows, self.latest, self.due(), min(others, default=LAST_STEP))
        if late and self._window.on_late == "raise":
            raise self._late_error(rows, *late, latest)
        return Plan(pieces, leaves, latest)

    def _late_error(self, rows: Table, row: int, closed: int, latest: Any) -> LateRowError:
        column, end = self._window.on, self._steps.bounds(closed, latest)[1]
        cause = "earlier rows of this batch" if closed > self.due() else "advance(), or every node's rows"
        return LateRowError(
            f"row {row}, column {short_repr(column)}: {short_repr(rows.tolist(column)[row])} is late: the window that ends at "
            f"{end} was closed by {cause}. {self._steps.late_advice(rows.tolist(column)[row], closed, latest)}",
            row,
            column,
        )
