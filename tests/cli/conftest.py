import io
import json
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from thsub_engine.cli import main
from thsub_engine.cli.reading import stream


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        assert self.status == 0, self.err
        return [json.loads(line) for line in self.out.split("\n")[:-1]]

    def column(self, name):
        return [row[name] for row in self.rows]

    def refuses(self, *words, status=1):
        """The run ended with one line that holds these words."""
        assert self.status == status, self.err
        assert self.err.count("\n") == 1, self.err
        assert all(word in self.err for word in words), self.err
        return True


@pytest.fixture
def thsub(tmp_path, monkeypatch, capsys):
    """Runs a command in a scratch folder. `data` becomes standard input, or the file that the command calls FILE."""
    monkeypatch.chdir(tmp_path)

    def run(command, data=None, name="rows.csv"):
        data = data.encode() if isinstance(data, str) else data
        if "FILE" not in command:
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data or b"")))
        elif data is not None:
            Path(name).write_bytes(data)
        status = main(shlex.split(command.replace("FILE", name)))
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture(params=[7, 1 << 20], ids=["small pieces", "one piece"])
def _any_pieces(request, monkeypatch):
    monkeypatch.setattr(stream, "PIECE_BYTES", request.param)
