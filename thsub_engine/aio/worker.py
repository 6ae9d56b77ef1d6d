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
from threading import Lock, Thread
from time import perf_counter
from typing import Any, Final, TypeAlias, TypeVar

from thsub_engine import ThsubError

T = TypeVar("T")
Callback: TypeAlias = Callable[[], object]
Task: TypeAlias = Callable[[], Callback | None]  # it returns what must still be done if no other task follows

LONGEST_GROUP: Final = 0.005  # seconds for which the second halves of jobs are put off


class EngineThread:
    """A thread with a queue of jobs. A submitted job runs, even if its future is cancelled or the program is ending."""

    def __init__(self) -> None:
        self.unfinished = 0  # jobs whose results have not reached the loop
        self.running = Lock()  # held during a job, also by a caller that runs one itself
        self._jobs: SimpleQueue[Task | None] = SimpleQueue()
        self._put_off: list[tuple[Callable[[], Any], asyncio.Future[Any]]] = []
        self._put_off_since = 0.0
        self._callbacks: dict[asyncio.AbstractEventLoop, list[Callback]] = {}
        self._thread: Thread | None = None
        self.stop = weakref.finalize(self, self._jobs.put, None)

    def submit(self, job: Callable[[], T]) -> asyncio.Future[T]:
        return self._queue(self._run, job)

    def submit_in_halves(self, job: Callable[[], Callable[[], T]]) -> asyncio.Future[T]:
        """Submit a job that returns its second half. Of such jobs in a row, all first halves run before the second."""
        return self._queue(self._run_first_half, job)

    def _queue(self, run: Callable[..., Callback | None], job: Callback) -> asyncio.Future[Any]:
        outcome = asyncio.get_running_loop().create_future()
        if self._thread is None:
            self._thread = _start_thread(self._jobs)
        elif not self._thread.is_alive():
            raise ThsubError("this AsyncEngine's thread did not survive a fork; wrap its engine in a new one")
        self.unfinished += 1
        self._jobs.put(partial(run, job, outcome))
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
        self._run_second_halves()
        with self.running:
            self._complete(job, outcome)
            self.send_callbacks()

    def _run_first_half(self, job: Callable[[], Callable[[], T]], outcome: asyncio.Future[T]) -> Callback | None:
        if not self._put_off:
            self._put_off_since = perf_counter()
        try:
            self._put_off.append((job(), outcome))
        except BaseException as error:
            self._put_off.append((partial(_raise, error), outcome))
        if self._jobs.empty() or perf_counter() - self._put_off_since > LONGEST_GROUP:
            self._run_second_halves()
        return self._run_second_halves if self._put_off else None

    def _run_second_halves(self) -> None:
        if self._put_off:
            halves, self._put_off = self._put_off, []
            with self.running:
                for half, outcome in halves:
                    self._complete(half, outcome)
                self.send_callbacks()

    def _complete(self, job: Callable[[], T], outcome: asyncio.Future[T]) -> None:
        try:
            resolve = partial(self._resolve, outcome, job(), None)
        except BaseException as error:
            resolve = partial(self._resolve, outcome, None, error)
        self.call_after_job(outcome.get_loop(), resolve)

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


def _raise(error: BaseException) -> None:
    raise error


def _start_thread(jobs: SimpleQueue[Task | None]) -> Thread:
    def work() -> None:
        rest = None
        while job := jobs.get():
            rest = job()
            del job  # or the thread would keep the rows, and its owner, alive while it waits
        if rest:
            rest()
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
