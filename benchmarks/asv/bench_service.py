"""Checkpoints, and an engine behind asyncio."""

import asyncio
import tempfile
from pathlib import Path

from benchmarks.versus.service import as_dicts, engine_with, numbers, scenarios, through_aio
from thsub_engine import CountWindow, Engine, Skyline
from thsub_engine.aio import AsyncEngine


class Checkpoints:
    params = ("numbers, skyline", "text keys, columns", "zoned times and lists", "1,000 top-k queries")
    param_names = ("engine",)

    def setup(self, name):
        make_engine, make_rows = scenarios(10_000, 1000)[name]
        self.engine = make_engine()
        self.engine.push(make_rows())
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name, "state")
        self.engine.save(self.path)

    def teardown(self, name):
        self.folder.cleanup()

    def time_save(self, name):
        self.engine.save(self.path)

    def time_load(self, name):
        Engine.load(self.path)

    def track_bytes(self, name):
        return self.path.stat().st_size

    track_bytes.unit = "bytes"


class Asyncio:
    def setup(self):
        self.rows = as_dicts(numbers(2000))
        self.queries = {"front": Skyline(min=["a", "b", "c"])}

    def time_single_rows_with_a_reader(self):
        asyncio.run(through_aio(engine_with(self.queries), [[row] for row in self.rows]))

    def time_netting_a_backlog(self):
        async def fall_behind():
            async with AsyncEngine(engine_with(self.queries, CountWindow(50, 1))) as live:
                watch = live.watch("front")
                await live.push(self.rows)
                await anext(watch)

        asyncio.run(fall_behind())
