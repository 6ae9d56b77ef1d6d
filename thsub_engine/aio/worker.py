"""Runs jobs in order on one thread, and brings their results back to the event loop.

An executor with `wrap_future` and `shield` does the same, at 1.3 to 2 times the cost of a call.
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


class EngineThread:
    """A thread with a queue of jobs. A submitted job runs, even if its future is cancelled or the program is ending."""

    def __init__(self) -> None:
        self.unfinished = 0  # jobs whose results have not reached the loop
        self._jobs: SimpleQueue[Callback | None] = SimpleQueue()
        self._callbacks: dict[asyncio.AbstractEventLoop, list[Callback]] = {}
        self._thread: Thread | None = None
        self.stop = weakref.finalize(self, self._jobs.put, None)

    def submit(self, job: Callable[[], T]) -> asyncio.Future[T]:
        outcome = asyncio.get_running_loop().create_future()
        if self._thread is None:
            self._thread = _start_thread(self._jobs)
        elif not self._thread.is_alive():
            raise ThsubError("this AsyncEngine's thread did not survive a fork; wrap its engine in a new one")
        self.unfinished += 1
        self._jobs.put(partial(self._run, job, outcome))
        return outcome

    def call_after_job(self, loop: asyncio.AbstractEventLoop, callback: Callback) -> None:
        """Have `callback`, which must not raise, called on the loop when the running job ends."""
        self._callbacks.setdefault(loop, []).append(callback)

    def send_callbacks(self, running: asyncio.AbstractEventLoop | None = None) -> bool:
        """Send a job's callbacks to their loops, waking each once, and say whether there were any.

        Those for `running`, the caller's own loop, are called at once.
        """
        if not self._callbacks:
            return False
        by_loop, self._callbacks = self._callbacks, {}
        for loop, callbacks in by_loop.items():
            if loop is running:
                _call_each(callbacks)
            else:
                with suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(_call_each, callbacks)
        return True

    def _run(self, job: Callable[[], T], outcome: asyncio.Future[T]) -> None:
        try:
            resolve = partial(self._resolve, outcome, job(), None)
        except BaseException as error:
            resolve = partial(self._resolve, outcome, None, error)
        self.call_after_job(outcome.get_loop(), resolve)
        self.send_callbacks()

    def _resolve(self, outcome: asyncio.Future[Any], result: object, error: BaseException | None) -> None:
        self.unfinished -= 1
        if outcome.cancelled():
            _report_to_loop(error)
        elif error is None:
            outcome.set_result(result)
        else:  # a future refuses StopIteration
            outcome.set_exception(RuntimeError(repr(error)) if isinstance(error, StopIteration) else error)


async def result_of(outcome: asyncio.Future[T]) -> T:
    """Wait for a job. If the caller is cancelled just after the job failed, the error goes to the loop's handler."""
    try:
        return await outcome
    except asyncio.CancelledError:
        if not outcome.cancelled():
            _report_to_loop(outcome.exception())
        raise


def _report_to_loop(error: BaseException | None) -> None:
    if error is not None:
        context = {"message": "an engine call failed after its caller was cancelled", "exception": error}
        asyncio.get_running_loop().call_exception_handler(context)


def _start_thread(jobs: SimpleQueue[Callback | None]) -> Thread:
    def work() -> None:
        while job := jobs.get():
            job()
            del job  # or the thread would keep the rows, and its owner, alive while it waits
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
