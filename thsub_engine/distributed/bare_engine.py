"""An engine for the cluster's own use, on the same pipeline and planner as `Engine`."""

from collections.abc import Callable, Hashable, Mapping

from thsub_engine._core import answers
from thsub_engine._core.operators.base import Operator
from thsub_engine._core.output.changes import Changes
from thsub_engine._core.routing.router import Route
from thsub_engine._core.store.conditions import Conditions
from thsub_engine._core.table.table import Table
from thsub_engine.facade import EngineSettings
from thsub_engine.planning.planner import Planner
from thsub_engine.queries.kinds import Query


class BareEngine:
    """An engine that sees only part of a stream: it finds no query at fault, and closes windows only when told to.

    Rows, keys and time go straight to `pipeline`.
    """

    def __init__(
        self, settings: EngineSettings, columns_changed: Callable[[Mapping[str, int]], None] = lambda families: None
    ) -> None:
        self.pipeline = settings.new_pipeline()
        self.pipeline.review = columns_changed
        if settings.window:
            self.pipeline.clock.close_only_on_advance()
        self._planner = Planner(self.pipeline, judges_rows=False, window=settings.window)
        self._routes: dict[Operator, Route] = {}

    def check_push(self, rows: Table, delete: list[Hashable]) -> None:
        """Raise what a push would, and change nothing."""
        self.pipeline.push(rows, delete, True)

    def subscribe(self, queries: Mapping[str, Query]) -> Changes:
        with self.pipeline:
            return self._planner.subscribe(queries)

    def unsubscribe(self, name: str) -> None:
        with self.pipeline:
            self._planner.unsubscribe(name)

    def result(self, name: str) -> Table:
        with self.pipeline:
            return self._planner.result(name)

    def rows(self) -> Table:
        with self.pipeline:
            return answers.rows(self.pipeline)

    def attach(self, operator: Operator) -> None:
        """Route every row to an operator from now on."""
        self._routes[operator] = Route(Conditions(), operator)
        self.pipeline.router.add(self._routes[operator])

    def detach(self, operator: Operator) -> None:
        if route := self._routes.pop(operator, None):  # Ctrl-C may have come before `attach`
            self.pipeline.router.remove(route)

    def clear(self) -> Changes:
        """Drop every query, and return the changes that a call cut short has left behind."""
        with self.pipeline:
            for name in list(self._planner.queries):
                self._planner.unsubscribe(name)
            return answers.pending(self.pipeline)
