"""An engine in a service: behind asyncio, and in a checkpoint."""

import asyncio
import pickle
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.workloads.common import WEIGHTS, Leaderboard, answer, dump_safely, posts, run, workload
from thsub_engine import Engine, TopK
from thsub_engine.aio import AsyncEngine

QUERY = {"q": TopK(10, WEIGHTS)}
READERS = 10


async def _watched(batches, inline):
    async def read(watch):
        best = set()
        async for delta in watch:
            best.difference_update(delta.removed.tolist("id"))
            best.update(delta.added.tolist("id"))
        return sorted(best)

    async with AsyncEngine(run(QUERY, [], key="id"), inline=inline) as live:
        readers = asyncio.gather(*(read(live.watch("q")) for _ in range(READERS)))
        for batch in batches:
            await (live.push(batch) if len(batch) > 1 else live.push_one(batch[0]))
    return await readers


async def _fanned_out(batches, on_a_thread):
    async def read(queue):
        best = set()
        while change := await queue.get():
            best ^= change
        return sorted(key for _, key in best)

    def take(batch):
        for row in batch:
            board.put(row)
        return board.changes()

    board, queues = Leaderboard(), [asyncio.Queue() for _ in range(READERS)]
    readers = asyncio.gather(*map(read, queues))
    for batch in batches:
        if change := await asyncio.to_thread(take, batch) if on_a_thread else take(batch):
            for queue in queues:
                queue.put_nowait(change)
            await asyncio.sleep(0)
    for queue in queues:
        queue.put_nowait(None)
    return await readers


def _asyncio(size, inline, on_a_thread):
    def make(n):
        rows = posts(n)
        batches = [rows[a : a + size] for a in range(0, n, size)]
        return lambda: asyncio.run(_watched(batches, inline)), lambda: asyncio.run(_fanned_out(batches, on_a_thread))

    return make


_QUEUES = "a `SortedList` and `asyncio.Queue`s"
workload("asyncio: one row a call", f"{_QUEUES}, on the loop", 100, 10_000)(_asyncio(1, None, False))
workload("asyncio: one row a call, both on a thread", f"{_QUEUES}, and `to_thread`", 100, 5000)(
    _asyncio(1, False, True)
)
workload("asyncio: one row a call, inline", f"{_QUEUES}, on the loop", 100, 50_000)(_asyncio(1, True, False))
workload("asyncio: 100 rows a call", f"{_QUEUES}, on the loop", 1000, 100_000)(_asyncio(100, None, False))


class _Saved:
    """The same rows in an engine and in a leaderboard, each with its file."""

    def __init__(self, n):
        rows, self.folder = posts(n), TemporaryDirectory()
        self.engine, self.board = run(QUERY, [rows], key="id"), Leaderboard().take([rows])
        self.ours, self.theirs = Path(self.folder.name, "ours"), Path(self.folder.name, "theirs")

    def save(self):
        self.engine.save(self.ours)
        return self.engine.stats().held

    def pickle(self):
        dump_safely(self.board, self.theirs)
        return len(self.board.held)


@workload("checkpoint: save", "`pickle` of a dict and a `SortedList`, synced", 100, 200_000)
def saving(n):
    saved = _Saved(n)
    return saved.save, saved.pickle


@workload("checkpoint: load", "`pickle` of a dict and a `SortedList`", 100, 200_000)
def loading(n):
    saved = _Saved(n)
    saved.save()
    saved.pickle()
    return lambda: answer(Engine.load(saved.ours), "id"), lambda: pickle.loads(saved.theirs.read_bytes()).ids()
