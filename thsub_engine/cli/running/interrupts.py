"""Defers Ctrl-C and SIGTERM while the engine has changes that are not yet written."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

SIGNALS: Final = (signal.SIGINT, signal.SIGTERM)


class Interrupted(BaseException):
    """A signal came. `consistent` says that every change that the engine made has been written."""

    def __init__(self, number: int, *, consistent: bool) -> None:
        self.status = 128 + number  # as shells report it
        self.consistent = consistent


class Interrupts:
    """Turns signals into `Interrupted`. If it `defers`, a first signal waits for the end of a `deferred` block."""

    def __init__(self, *, defers: bool) -> None:
        self._defers = defers
        self._busy = False
        self._pending: int | None = None

    @contextmanager
    def handled(self) -> Iterator[None]:
        on_main_thread = threading.current_thread() is threading.main_thread()
        before = {number: signal.signal(number, self._handle) for number in SIGNALS if on_main_thread}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        self._busy = True
        try:
            yield
        finally:
            self._busy = False
        if (number := self._pending) is not None:
            self._pending = None
            raise Interrupted(number, consistent=True)

    def _handle(self, number: int, frame: object) -> None:
        if not (self._busy and self._defers) or self._pending is not None:
            raise Interrupted(number, consistent=not self._busy)
        self._pending = number
