"""Saving is atomic and private; reading refuses whatever is not a whole checkpoint."""

import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from thsub_engine import CheckpointError, CountWindow, Engine, Skyline
from thsub_engine.checkpoint import container


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def engine():
    engine = Engine(CountWindow(4, 2))
    engine.subscribe("front", Skyline(min=["x", "y"]))
    engine.push([{"x": i, "y": -i, "name": f"row {i}"} for i in range(5)])
    return engine


KILLED_SAVE = """
import os, resource, signal, sys
from thsub_engine import Engine
engine = Engine.load(sys.argv[1])
engine.push([{"x": 0, "y": 0, "name": "x" * 100_000}])
engine.save(sys.argv[1] + ".rehearsal")
os.remove(sys.argv[1] + ".rehearsal")
if sys.argv[2] == "write":
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
else:
    setattr(os, sys.argv[2], lambda *_: os.kill(os.getpid(), signal.SIGKILL))
engine.save(sys.argv[1], "new")
"""


@pytest.mark.parametrize("moment", ["write", "fsync"])
def test_a_kill_in_mid_save_leaves_the_last_checkpoint_whole(engine, path, moment):
    engine.save(path, "old")
    killed = subprocess.run([sys.executable, "-c", KILLED_SAVE, path, moment], check=False)
    assert -killed.returncode == (signal.SIGXFSZ if moment == "write" else signal.SIGKILL)
    assert len(os.listdir(path.parent)) == 2
    assert Engine.load(path).meta == "old"
    assert Engine.load(path).rows() == engine.rows()
    engine.save(path, "next")
    assert os.listdir(path.parent) == ["state"]


def test_a_full_disk_leaves_the_last_checkpoint_and_no_draft(engine, path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    engine.save(path, "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(CheckpointError, match=r"cannot save .*state.*No space") as caught:
        engine.save(path, "new")
    assert caught.value.errno == 28
    assert Engine.load(path).meta == "old"
    assert os.listdir(path.parent) == ["state"]


def test_the_file_is_synced_before_the_rename_and_its_folder_after(engine, path, monkeypatch):
    seen = []
    monkeypatch.setattr(os, "fsync", lambda synced: seen.append((stat.S_ISDIR(os.stat(synced).st_mode), path.exists())))
    engine.save(path)
    assert seen == [(False, False), (True, True)]


def test_engines_that_save_to_one_path_take_turns(path):
    def save_and_load(number):
        Engine().save(path, [number] * 1000)
        return len(set(Engine.load(path).meta))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(save_and_load, range(60))) == {1}
    assert os.listdir(path.parent) == ["state"]


def test_a_new_file_is_private_and_an_old_one_keeps_its_mode_and_links(engine, path):
    engine.save(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    path.chmod(0o640)
    link = path.with_name("link")
    link.symlink_to(path)
    engine.save(link, "through")
    assert link.is_symlink()
    assert (stat.S_IMODE(path.stat().st_mode), Engine.load(path).meta) == (0o640, "through")


def test_a_link_in_the_drafts_place_is_not_followed(engine, path):
    other = path.with_name("other")
    other.write_text("kept")
    path.with_name(".state.saving").symlink_to(other)
    with pytest.raises(CheckpointError):
        engine.save(path)
    assert other.read_text() == "kept"


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_only_files_are_read_or_replaced(engine, path, make):
    make(path)
    for call in engine.save, Engine.load:
        with pytest.raises(CheckpointError, match=r"folder|directory"):
            call(path)


def test_a_missing_file_is_also_a_file_not_found_error(engine, path):
    for call in engine.save, Engine.load:
        with pytest.raises(CheckpointError, match="state") as caught:
            call(path / "inner")
        assert isinstance(caught.value, FileNotFoundError)


def test_a_cut_or_a_flipped_bit_anywhere_is_refused(engine, path):
    engine.save(path)
    whole = path.read_bytes()
    for at in *range(40), *range(40, len(whole), 13), *range(len(whole) - 8, len(whole)):
        path.write_bytes(whole[:at])
        with pytest.raises(CheckpointError, match="cut short"):
            Engine.load(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        with pytest.raises(CheckpointError):
            Engine.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda whole: whole[:8] + b"\2" + whole[9:], "format, 2, is newer"),
        (lambda whole: whole + b"\n", "too long"),
        (lambda whole: whole.replace(b"\r\n", b"\n"), "not a checkpoint"),
        (lambda whole: b"price,rating\n1,2\n", "not a checkpoint"),
    ],
)
def test_other_files_get_their_own_message(engine, path, change, message):
    engine.save(path)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(CheckpointError, match=message):
        Engine.load(path)


def test_the_size_limit_holds_both_ways(engine, path, monkeypatch):
    engine.save(path)
    monkeypatch.setattr(container, "MAX_BYTES", 100)
    for call in engine.save, Engine.load:
        with pytest.raises(CheckpointError, match="the limit is 100"):
            call(path)
