"""Real pipes, signals and terminals."""

import json
import os
import pty
import select
import shlex
import signal
import subprocess
import sys

import pytest

from tests.cli.samples import ENVIRONMENT

GIVE_UP_SECONDS = 60


@pytest.fixture
def start(tmp_path):
    processes = []

    def start(command, setup="pass", **streams):
        program = f"import sys, thsub_engine.cli as cli; {setup}; sys.exit(cli.main())"
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | streams
        arguments = [sys.executable, "-c", program, *shlex.split(command)]
        processes.append(subprocess.Popen(arguments, cwd=tmp_path, env=ENVIRONMENT, bufsize=0, **streams))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def terminal():
    ours, theirs = pty.openpty()
    yield ours, theirs
    os.close(ours)
    os.close(theirs)


def read_until(source, wanted):
    seen = b""
    while wanted not in seen:
        assert select.select([source], [], [], GIVE_UP_SECONDS)[0], seen
        data = os.read(source if isinstance(source, int) else source.fileno(), 65536)
        assert data, seen
        seen += data
    return seen


@pytest.mark.parametrize(
    ("options", "lines"),
    [
        ("--size 5 --slide 1", [b"id,v\na,1\n", b"b,2\n"]),
        ("--emit changes", [b'{"id": "a", "v": 1}\n', '{"id": "b", "v": 2, "é": 0}\n'.encode()]),
    ],
)
def test_a_row_is_answered_before_the_next_comes(start, options, lines):
    process = start(f"top 1 - --max v {options}")
    for line, key in zip(lines, [b'"a"', b'"b"'], strict=True):
        process.stdin.write(line)
        read_until(process.stdout, key)
    assert process.communicate() == (b"", b"")
    assert process.returncode == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_quietly_and_keeps_the_state(start, number):
    command = "top 1 - --max v --emit changes --state s"
    process = start(command)
    process.stdin.write(b"id,v\na,1\n")
    read_until(process.stdout, b"\n")
    process.send_signal(number)
    assert (process.wait(), process.stderr.read()) == (128 + number, b"")
    out, _ = start(command).communicate(b"id,v\nb,2\n")
    assert [(row["_op"], row["id"]) for row in map(json.loads, out.splitlines())] == [(-1, "a"), (1, "b")]


def test_ctrl_c_in_a_file_loses_and_repeats_nothing(start, tmp_path):
    (tmp_path / "rows.csv").write_text("v\n" + "".join(f"{n}\n" for n in range(20_000)))
    command = "match rows.csv --where 'v>=0' --size 30000 --slide 1 --state s"
    process = start(command, "import thsub_engine.cli.reading.stream as s; s.PIECE_BYTES = 4096")
    first = read_until(process.stdout, b"\n")
    process.send_signal(signal.SIGINT)
    first += process.communicate()[0]
    second, _ = start(command).communicate()
    assert process.returncode == 130
    assert second
    assert [json.loads(line)["v"] for line in (first + second).splitlines()] == list(range(20_000))


def test_a_closed_pipe_ends_quietly(start, tmp_path):
    (tmp_path / "rows.csv").write_text("v\n" + "1\n" * 50_000)
    process = start("match rows.csv")
    read_until(process.stdout, b"\n")
    process.stdout.close()
    assert (process.wait(), process.stderr.read()) == (0, b"")


def test_live_shows_each_row_while_the_pipe_is_quiet(start, terminal):
    ours, theirs = terminal
    process = start("top 1 - --max v --live", stdout=theirs)
    process.stdin.write(b"id,v\nfirst,1\n")
    read_until(ours, b"first")
    process.stdin.write(b"[red]\x1b]0;x,2\n")
    assert b"\x1b[1A" in read_until(ours, rb"[red]\x1b]0;x")  # drawn over the frame before
    process.send_signal(signal.SIGINT)
    read_until(ours, b"\x1b[?25h")  # the cursor is back
    assert process.wait() == 130


def test_a_long_file_has_a_progress_bar_on_standard_error(start, terminal, tmp_path):
    ours, theirs = terminal
    (tmp_path / "rows.csv").write_text("v\n1\n2\n")
    process = start(
        "top 1 rows.csv --max v", "import thsub_engine.cli.writing.display as s; s.BAR_DELAY = 0", stderr=theirs
    )
    assert b"Reading" in read_until(ours, b"100%")
    assert json.loads(process.communicate()[0])["v"] == 2


def test_python_m_runs_without_loading_what_it_does_not_need(tmp_path):
    (tmp_path / "rows.csv").write_text("t,id,v\n2026-01-01,a,1\n2026-01-02,b,NA\n")
    command = "-X importtime -m thsub_engine.cli top 1 rows.csv --max v --key id --time t --size 1d"
    done = subprocess.run(
        [sys.executable, *command.split()], cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True
    )
    assert '"id": "a"' in done.stdout
    assert not {"pandas", "pyarrow", "rich", "matplotlib"} & {
        line.split("|")[-1].strip() for line in done.stderr.splitlines()
    }


def test_live_shows_an_order_with_ranks_and_no_score(start, terminal):
    ours, theirs = terminal
    process = start("top 1 - --order-by id --live", stdout=theirs)
    process.stdin.write(b"id,v\nfirst,7\n")
    assert b"#  id" in read_until(ours, b"1  first")
