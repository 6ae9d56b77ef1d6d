"""The command line against scripts. Both sides are whole processes, start-up included."""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.workloads.common import posts, workload

TOP = "top 10 FILE --weights rating=40,price=-1 --key id"
WITH_PANDAS = """
import sys, pandas
frame = pandas.{read}.drop_duplicates("id", keep="last")
best = frame.assign(score=40 * frame.rating - frame.price).nlargest(10, "score")
print(best.to_json(orient="records", lines=True, date_format="iso").strip())
"""
WITH_A_HEAP = """
import csv, heapq, json, sys
file = open(sys.argv[1], newline="")
latest = {{row["id"]: row for row in {read}}}
for row in heapq.nlargest(10, latest.values(), key=lambda row: 40 * float(row["rating"]) - float(row["price"])):
    print(json.dumps(row))
"""
SLIDING = """
import csv, json, sys
from collections import deque
from datetime import datetime
from sortedcontainers import SortedList

def close(end, before):
    while queue and queue[0][0] < end - 3600:
        _, entry = queue.popleft()
        if held.get(entry[2]) is entry:
            ranked.remove(held.pop(entry[2]))
    best = ranked[:10]
    for op, these, those in (-1, before, best), (1, best, before):
        for entry in these:
            if entry not in those:
                print(json.dumps({"_end": end, "_op": op, **entry[3]}))
    return best

held, ranked, queue, best, end = {}, SortedList(), deque(), [], None
for seq, row in enumerate(csv.DictReader(open(sys.argv[1], newline=""))):
    at = datetime.fromisoformat(row["at"]).timestamp()
    end = end or at // 60 * 60 + 60
    while at >= end:
        best, end = close(end, best), end + 60
    if row["id"] in held:
        ranked.remove(held[row["id"]])
    entry = held[row["id"]] = float(row["price"]) - 40 * float(row["rating"]), seq, row["id"], row
    ranked.add(entry)
    queue.append((at, entry))
close(end, best)
"""
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso"),
    "parquet": pd.DataFrame.to_parquet,
}


def _command(suffix, command, script):
    def make(n):
        folder = TemporaryDirectory()
        WRITERS[suffix](pd.DataFrame(posts(n)), Path(folder.name, f"posts.{suffix}"))

        def ids(*words):
            words = [Path(folder.name, f"posts.{suffix}") if word == "FILE" else word for word in words]
            return [json.loads(line)["id"] for line in subprocess.check_output([sys.executable, *words]).splitlines()]

        return lambda: ids("-m", "thsub_engine.cli", *command.split()), lambda: ids("-c", script, "FILE")

    return make


for _name, _against, _suffix, _arguments, _script in [
    ("CSV, a plain script", "`csv` and `heapq`", "csv", TOP, WITH_A_HEAP.format(read="csv.DictReader(file)")),
    ("CSV", "a pandas script", "csv", TOP, WITH_PANDAS.format(read="read_csv(sys.argv[1])")),
    ("Parquet", "a pandas script", "parquet", TOP, WITH_PANDAS.format(read="read_parquet(sys.argv[1])")),
    ("JSON Lines", "`json` and `heapq`", "jsonl", TOP, WITH_A_HEAP.format(read="map(json.loads, file)")),
    ("CSV, a time window", "`csv` and a `SortedList`", "csv", f"{TOP} --time at --size 1h --slide 1m", SLIDING),
]:
    workload(f"command: {_name}", _against, 100, 300_000)(_command(_suffix, _arguments, _script))
