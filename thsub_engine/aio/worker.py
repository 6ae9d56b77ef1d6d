"""Runs jobs in order on one thread, and brings what they have to say back to the event loop.

An executor with `wrap_future` and `shield` does the same, at more than twice the cost of a call.
"""

import asyncio
import atexit
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeAlias, TypeVar

from thsub_engine import ThsubError

T = TypeVar("T")
Callback: TypeAlias = Callable[[], object]


class Worker:
    """A job that has been submitted runs, even if its future is cancelled or the program is ending."""

    def __init__(self) -> None:
        self.unfinished = 0  # as the loop sees it
        self._jobs: SimpleQueue[Callback | None] = SimpleQueue()
        self._news: dict[asyncio.AbstractEventLoop, list[Callback]] = {}
        self._thread: Thread | None = None
        self.stop = weakref.finalize(self, self._jobs.put, None)

    def submit(self, job: Callable[[], T]) -> asyncio.Future[T]:
        outcome = asyncio.get_running_loop().create_future()
        if self._thread is None:
            self._thread = _started(self._jobs)
        elif not self._thread.is_alive():
            raise ThsubError("this AsyncEngine's thread did not survive a fork; wrap its engine in a new one")
        self.unfinished += 1
        self._jobs.put(partial(self._run, job, outcome))
        return outcome

    def tell(self, loop: asyncio.AbstractEventLoop, callback: Callback) -> None:
        """From a job: call this on the loop when the job ends. It must not raise."""
        self._news.setdefault(loop, []).append(callback)

    def deliver(self, running: asyncio.AbstractEventLoop | None = None) -> bool:
        """Pass on what a job has told, with one wake-up for each loop that is not `running` here. False if nothing."""
        if not self._news:
            return False
        news, self._news = self._news, {}
        for loop, callbacks in news.items():
            if loop is running:
                _call_each(callbacks)
            else:
                with suppress(RuntimeError):  # the loop has closed, and nobody is left to tell
                    loop.call_soon_threadsafe(_call_each, callbacks)
        return True

    def _run(self, job: Callable[[], T], outcome: asyncio.Future[T]) -> None:
        try:
            settle = partial(self._settle, outcome, job(), None)
        except BaseException as error:
            settle = partial(self._settle, outcome, None, error)
        self.tell(outcome.get_loop(), settle)
        self.deliver()

    def _settle(self, outcome: asyncio.Future[Any], result: object, error: BaseException | None) -> None:
        self.unfinished -= 1
        if outcome.cancelled():
            _report_unheard(error)
        elif error is None:
            outcome.set_result(result)
        else:  # a future refuses StopIteration
            outcome.set_exception(RuntimeError(repr(error)) if isinstance(error, StopIteration) else error)


async def heard(outcome: asyncio.Future[T]) -> T:
    """A job's result. Its error goes to the loop's handler even if the caller is cancelled just after it failed."""
    try:
        return await outcome
    except asyncio.CancelledError:
        if not outcome.cancelled():
            _report_unheard(outcome.exception())
        raise


def _report_unheard(error: BaseException | None) -> None:
    if error is not None:
        context = {"message": "an engine call failed after its caller was cancelled", "exception": error}
        asyncio.get_running_loop().call_exception_handler(context)


def _started(jobs: SimpleQueue[Callback | None]) -> Thread:
    def work() -> None:
        while job := jobs.get():
            job()
            del job  # or the thread would keep the rows, and its worker, alive while it waits
        atexit.unregister(drain)

    def drain() -> None:
        jobs.put(None)
        thread.join()

    thread = Thread(target=work, name="thsub", daemon=True)
    thread.start()
    atexit.register(drain)
    return thread


def _call_each(callbacks: list[Callback]) -> None:
    for callback in callbacks:
        callback()
