"""The command line in this process, so without its start-up."""

import contextlib
import csv
import json
import os
import tempfile
from pathlib import Path

from benchmarks.versus.cli import WINDOW, write_offers
from thsub_engine.cli import main

ROWS = 30_000


class CommandLine:
    params = ("plain", "quoted", "decimal commas", "unsorted", "jsonl")
    param_names = ("file",)

    def setup(self, form):
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name, "offers")
        write_offers(self.path, ROWS, form)
        header, *lines = self.path.read_text().splitlines(keepends=True)
        if form == "decimal commas":
            self.path.write_text("".join([header, *lines]).replace(",", ";").replace(".", ","))
        elif form == "unsorted":
            self.path.write_text("".join([header, *reversed(lines)]))
        elif form == "jsonl":
            self.path.write_text("".join(json.dumps(row) + "\n" for row in csv.DictReader([header, *lines])))
        self.run("top 1 FILE --max price")

    def teardown(self, form):
        self.folder.cleanup()

    def run(self, command):
        with open(os.devnull, "w") as sink, contextlib.redirect_stdout(sink):
            if main([str(self.path) if word == "FILE" else word for word in command.split()]):
                raise RuntimeError(f"failed: {command}")

    def time_windowed_skyline(self, form):
        self.run(f"skyline FILE --min price --max rating {WINDOW}")

    def time_writing_every_row(self, form):
        self.run("match FILE --where price>0")
