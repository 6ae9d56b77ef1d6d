"""Each job of `additions.py` through each interface that can do it. A workload is named "interface: job"."""

import asyncio
import json
import pickle
import shlex
import subprocess
import sys
from collections import deque
from functools import partial
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory

import moocore
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from benchmarks.support import with_pandas
from benchmarks.workloads.additions import JOBS, TICKS, DurableJob, WindowJob, offers
from benchmarks.workloads.command import WRITERS
from benchmarks.workloads.common import answer, as_dicts, dump_safely, slices, workload
from thsub_engine import Engine, evaluate, skyline_layers
from thsub_engine.aio import AsyncEngine

FORMS = {
    "dicts": as_dicts,
    "columns": dict,
    "pandas": pd.DataFrame,
    "polars": lambda columns: pl.from_arrow(pa.table(columns)),
    "Arrow": pa.table,
}
SCRIPT = """
import sys, pandas
from benchmarks.support import with_pandas
print(with_pandas.{function}(pandas.{read}).to_json(orient="records", lines=True).strip())
"""
READERS = {"csv": "read_csv(sys.argv[1])", "jsonl": "read_json(sys.argv[1], lines=True, precise_float=True)"}


def _batches(job, form, n):
    return [FORMS[form](batch) for batch in slices(job.rows(n), n // TICKS)]


def _writer(job, engine, suffix=""):
    return partial(getattr(engine, f"update{suffix}"), add=job.add) if job.add else getattr(engine, f"push{suffix}")


def _filled(job, engine, batches, suffix=""):
    """Subscribe, give the engine the batches, and read every change."""
    engine.subscribe("q", job.query)
    write = _writer(job, engine, suffix)
    for batch in batches:
        if changes := write(batch):
            changes.table["_op"]
    return engine


def _last_answer(job, engine):
    engine.finish()
    return answer(engine, job.answer)


def _by_engine(job, batches, suffix=""):
    with job.engine() as engine:
        return _last_answer(job, _filled(job, engine, batches, suffix))


def _tuples(job, form):
    """The function that turns a batch into the tuples that a keyed program takes."""
    names = ("id", *job.columns.split())
    if form == "dicts":
        return partial(map, itemgetter(*names))
    listed = {"columns": "tolist", "pandas": "tolist", "polars": "to_list", "Arrow": "to_pylist"}[form]
    return lambda batch: zip(*(getattr(batch[name], listed)() for name in names), strict=True)


def _plain_answers(job, form, batches):
    """Yield the answer after each batch, as a user who has that form of rows would find it."""
    if not isinstance(job, WindowJob):
        with job.program() as program:
            yield from map(program.take, map(_tuples(job, form), batches))
    elif form == "dicts":
        yield from map(job.with_dicts(job.slides).take, batches)
    else:
        convert = {"columns": pl.DataFrame, "Arrow": pl.from_arrow}.get(form)
        if form == "columns" and _is_nested(job):  # polars cannot read arrays of lists or dicts
            form, convert = "pandas", pd.DataFrame
        concat, find = (pd.concat, job.with_pandas) if form == "pandas" else (pl.concat, job.with_polars)
        window = deque(maxlen=job.slides)
        for batch in map(convert, batches) if convert else batches:
            window.append(batch)
            yield find(concat(window))[job.answer].to_list()


def _is_nested(job):
    return not {"tags", "offer"}.isdisjoint(job.columns.split())


def _against(job, form):
    if not isinstance(job, WindowJob):
        return job.against
    if form == "dicts":
        return "a summary of each slide, in plain Python"
    return f"{'pandas' if form == 'pandas' or (form == 'columns' and _is_nested(job)) else 'polars'} on each window"


def _last(answers):
    return sorted(deque(answers, maxlen=1)[0])


def _pushed(job, form, n):
    batches = _batches(job, form, n)
    return lambda: _by_engine(job, batches), lambda: _last(_plain_answers(job, form, batches))


def _in_slides(rows):
    """Gather rows that come one at a time."""
    slide = []
    for row in rows:
        if slide and row["tick"] != slide[0]["tick"]:
            yield slide
            slide = []
        slide.append(row)
    yield slide


def _pushed_singly(job, n):
    rows, gather = as_dicts(job.rows(n)), _in_slides if isinstance(job, WindowJob) else zip
    return lambda: _by_engine(job, rows, "_one"), lambda: _last(_plain_answers(job, "dicts", gather(rows)))


async def _watched(job, batches):
    async def read(watch):
        return [delta.added.tolist(job.answer) async for delta in watch]

    with job.engine() as engine:
        async with AsyncEngine(_filled(job, engine, [])) as live:
            reader, write = asyncio.create_task(read(live.watch("q"))), _writer(job, live)
            for batch in batches:
                await write(batch)
            await live.finish()
            last = sorted((await live.result("q")).tolist(job.answer))
        await reader
    return last


async def _queued(job, batches):
    async def read():
        seen = []
        while (best := await queue.get()) is not None:
            seen.append(best)
        return _last(seen)

    queue = asyncio.Queue()
    reader = asyncio.create_task(read())
    for best in _plain_answers(job, "dicts", batches):
        queue.put_nowait(best)
        await asyncio.sleep(0)
    queue.put_nowait(None)
    return await reader


def _awaited(job, n):
    batches = _batches(job, "dicts", n)
    return lambda: asyncio.run(_watched(job, batches)), lambda: asyncio.run(_queued(job, batches))


def _saved_and_loaded(job, n):
    batches = _batches(job, "dicts", n)
    with job.engine() as engine:
        _filled(job, engine, batches)
    if isinstance(job, WindowJob):
        state, resume = batches[-job.slides :], lambda rows: _last(_plain_answers(job, "dicts", rows))
    else:
        state, resume = job.with_dicts(), lambda program: sorted(program.take([]))
        for batch in batches:
            state.take(_tuples(job, "dicts")(batch))

    folder = TemporaryDirectory()

    def ours():
        engine.save(path := Path(folder.name, "ours"))
        return _last_answer(job, Engine.load(path))

    def theirs():
        dump_safely(state, path := Path(folder.name, "theirs"))
        return resume(pickle.loads(path.read_bytes()))

    return ours, theirs


def _evaluated(job, form, n):
    frame, find = FORMS[form](job.rows(n)), job.with_pandas if form == "pandas" else job.with_polars
    return lambda: sorted(evaluate(job.query, frame).tolist(job.answer)), lambda: sorted(find(frame)[job.answer])


def _commands(columns, suffix, command, function, column, last):
    """The command and a pandas script, as whole processes. The last so many lines of their outputs are compared."""
    folder = TemporaryDirectory()
    WRITERS[suffix](pd.DataFrame(columns), Path(folder.name, f"rows.{suffix}"))

    def output(*words):
        lines = subprocess.check_output(
            [sys.executable, *words, Path(folder.name, f"rows.{suffix}")], stderr=subprocess.DEVNULL
        ).splitlines()
        return sorted(str(json.loads(line)[column]) for line in lines[-last:])

    script = SCRIPT.format(function=function.__name__, read=READERS[suffix])
    return lambda: output("-m", "thsub_engine.cli", *shlex.split(command)), lambda: output("-c", script)


def _commanded(job, n):
    suffix = "jsonl" if _is_nested(job) else "csv"
    return _commands(job.rows(n), suffix, f"top 10 {job.options}", job.script or job.with_pandas, job.answer, 10)


for _name, _job in JOBS.items():
    _plainly = _against(_job, "dicts")
    for _form in FORMS:
        workload(f"push of {_form}: {_name}", _against(_job, _form), 1000, 100_000)(partial(_pushed, _job, _form))
    workload(f"push_one: {_name}", _plainly, 1000, 20_000)(partial(_pushed_singly, _job))
    workload(f"asyncio: {_name}", f"{_plainly}, on the loop", 1000, 50_000)(partial(_awaited, _job))
    if not isinstance(_job, DurableJob):
        workload(f"save and load: {_name}", "`pickle`, synced", 1000, 100_000)(partial(_saved_and_loaded, _job))
        workload(f"command: {_name}", "a pandas script", 100, 200_000)(partial(_commanded, _job))
    for _form in ("pandas", "polars") if isinstance(_job, WindowJob) and not _job.query.span else ():
        workload(f"evaluate of {_form}: {_name}", _form, 100, 200_000)(partial(_evaluated, _job, _form))


def _points(n):
    return {name: offers(n)[name] for name in ("price", "lat", "lon")}


def _layered(form, n):
    frame = FORMS[form](_points(n))
    return (
        lambda: np.bincount(skyline_layers(frame)).tolist(),
        lambda: np.bincount(moocore.pareto_rank(np.column_stack([frame[name] for name in _points(n)]))).tolist(),
    )


for _form in "pandas", "polars", "Arrow":
    workload(f"skyline_layers of {_form}", "moocore", 100, 20_000)(partial(_layered, _form))


@workload("command: layers", "a script with pandas and moocore", 100, 50_000)
def layers_command(n):
    return _commands(_points(n), "csv", "layers --min price,lat,lon", with_pandas.layered, "_layer", n)
