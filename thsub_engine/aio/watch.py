"""One reader's deltas, on their way from the engine's thread to the event loop.

The two share only a deque, so the loop never waits for a lock. The reader takes from its left; the engine's thread
adds to its right, and takes back from the right what it is going to net.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Final, Self

from thsub_engine import Delta
from thsub_engine.aio.netting import netted

SPARE_ROWS: Final = 256  # kept unnetted, beyond as many as the netted delta has, so that netting takes linear time


class Backlog:
    """What a reader has yet to read. Only the engine's thread calls its methods."""

    def __init__(self, limit: int, key: tuple[str, ...], wake: Callable[[], object]) -> None:
        self.ready: deque[Delta] = deque()
        self.is_behind = False  # there is more, to be had through `catch_up`
        self.has_ended = False
        self.error: Exception | None = None
        self.per: tuple[str, ...] = ()
        self._limit, self._key, self._wake = limit, key, wake
        self._unnetted: list[Delta] = []
        self._room = 0  # for rows, before the next netting

    def add(self, deltas: list[Delta]) -> None:
        if self.is_behind or len(self.ready) + len(deltas) > self._limit:
            self._fall_behind(deltas)
        else:
            self.ready.extend(deltas)
            self._wake()

    def catch_up(self) -> None:
        if self.is_behind:
            self._net()
            self.ready.extend(delta for delta in self._unnetted if _size(delta))
            self._unnetted, self.is_behind = [], False
        self._wake()

    def end(self, error: Exception | None = None) -> None:
        self.catch_up()
        self.error, self.has_ended = error, True
        self._wake()

    def _fall_behind(self, deltas: list[Delta]) -> None:
        if not self.is_behind:
            self.is_behind, self._room = True, 0
            with suppress(IndexError):
                while True:
                    self._unnetted.append(self.ready.pop())
            self._unnetted.reverse()
            self._wake()
        # As a copy: a delta shares its memory with all others of its call.
        self._unnetted.append(netted(deltas, self._key, self.per))
        self._room -= 1 + _size(self._unnetted[-1])
        if self._room < 0:
            self._net()

    def _net(self) -> None:
        self._unnetted = [netted(self._unnetted, self._key, self.per)]
        self._room = _size(self._unnetted[0]) + SPARE_ROWS


class Watch:
    """An asynchronous iterator over one query's deltas. A cancelled wait loses none; dropping it stops it."""

    def __init__(self, backlog: Backlog, news: asyncio.Event, submit: Callable[[Callable[[], None]], object]) -> None:
        self._backlog: Backlog | None = backlog
        self._news, self._submit = news, submit

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Delta:
        while backlog := self._backlog:
            # Read before the deque is: the other thread changes them after it.
            has_ended, is_behind = backlog.has_ended, backlog.is_behind
            with suppress(IndexError):
                return backlog.ready.popleft()
            if has_ended:
                self._backlog = None
                raise backlog.error or StopAsyncIteration
            if is_behind:
                self._submit(backlog.catch_up)
            self._news.clear()
            await self._news.wait()
        raise StopAsyncIteration

    async def aclose(self) -> None:
        """Stop, and drop what is unread."""
        self._backlog = None
        self._news.set()


def _size(delta: Delta) -> int:
    return len(delta.removed) + len(delta.added)
