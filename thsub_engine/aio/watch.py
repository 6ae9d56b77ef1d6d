"""One reader's deltas, on their way from the engine's thread to the event loop.

The two share only a deque, so the loop never waits for a lock. The reader takes from its left. The engine's thread
adds to its right, and when the reader falls behind, takes the unread deltas back to net them into one.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Final, Self

from thsub_engine import Delta
from thsub_engine._core.output.netting import net_deltas

# Deltas are netted again once they have this many rows more than the last netted one, so netting takes linear time.
SPARE_ROWS: Final = 256


class Backlog:
    """What a reader has yet to read. Only the engine's thread calls its methods. A failure ends only this reader."""

    def __init__(self, limit: int, wake_reader: Callable[[], object]) -> None:
        self.ready: deque[Delta] = deque()
        self.is_behind = False  # there is more, which `catch_up` makes ready
        self.has_ended = False
        self.error: Exception | None = None
        self._limit, self._wake_reader = limit, wake_reader
        self._per: tuple[str, ...] = ()
        self._held_back: list[Delta] = []  # while the reader is behind
        self._room = 0  # for rows, before the next netting

    def add(self, deltas: list[Delta], per: tuple[str, ...]) -> None:
        """Queue one call's deltas of a query that groups by `per`."""
        if self.has_ended:
            return
        self._per = per
        if not self.is_behind and len(self.ready) + len(deltas) <= self._limit:
            self.ready.extend(deltas)
            self._wake_reader()
            return
        try:
            self._hold_back(deltas)
        except Exception as error:
            self.end(error)

    def catch_up(self) -> None:
        """Make all that was held back ready, as one delta."""
        try:
            if self.is_behind and _size(delta := net_deltas(self._held_back, self._per)):
                self.ready.append(delta)
        except Exception as error:
            self.end(error)
        self._held_back, self.is_behind = [], False
        self._wake_reader()

    def end(self, error: Exception | None = None) -> None:
        """End the reader after what it has yet to read, or with an error after what is ready."""
        if error is None:
            self.catch_up()
        self.error = self.error or error
        self._held_back, self.has_ended, self.is_behind = [], True, False
        self._wake_reader()

    def _hold_back(self, deltas: list[Delta]) -> None:
        if not self.is_behind:
            self.is_behind, self._room = True, 0
            with suppress(IndexError):  # the reader may take the last one at any moment
                while True:
                    self._held_back.append(self.ready.pop())
            self._held_back.reverse()
            self._wake_reader()
        # Netting copies the rows, which matters since a delta shares its memory with all others of its call.
        self._held_back.append(net_deltas(deltas, self._per))
        self._room -= 1 + _size(self._held_back[-1])
        if self._room < 0:
            self._held_back = [net_deltas(self._held_back, self._per)]
            self._room = _size(self._held_back[0]) + SPARE_ROWS


class Watch:
    """An asynchronous iterator over one query's deltas. A cancelled wait loses none; dropping it stops it."""

    def __init__(self, backlog: Backlog, woken: asyncio.Event, submit: Callable[[Callable[[], None]], object]) -> None:
        self._backlog: Backlog | None = backlog
        self._woken, self._submit = woken, submit

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Delta:
        while backlog := self._backlog:
            # Read the flags before the deque, since the other thread changes them after it.
            has_ended, is_behind = backlog.has_ended, backlog.is_behind
            try:
                if backlog.ready:  # cheaper than an exception at each wait
                    return backlog.ready.popleft()
            except IndexError:
                pass
            if has_ended:
                self._backlog = None
                raise backlog.error or StopAsyncIteration
            if is_behind:
                self._submit(backlog.catch_up)
            self._woken.clear()
            await self._woken.wait()
        raise StopAsyncIteration

    async def aclose(self) -> None:
        """Stop, and drop what is unread."""
        self._backlog = None
        self._woken.set()


def _size(delta: Delta) -> int:
    return len(delta.removed) + len(delta.added)
