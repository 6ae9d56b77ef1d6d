"""Saving is atomic and private; reading refuses whatever is not a whole checkpoint."""

import errno
import fcntl
import os
import signal
import stat
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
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


def fail_folder_syncs(monkeypatch, number):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", fsync)


@pytest.mark.parametrize("number", [errno.EINVAL, errno.ENOTSUP, errno.EACCES])
def test_a_save_succeeds_where_folders_cannot_be_synced(engine, path, monkeypatch, number):
    fail_folder_syncs(monkeypatch, number)
    engine.save(path, "new")
    assert engine.meta == Engine.load(path).meta == "new"


def test_a_disk_error_after_the_rename_says_that_the_file_was_replaced(engine, path, monkeypatch):
    fail_folder_syncs(monkeypatch, errno.EIO)
    with pytest.raises(CheckpointError, match="new file is in place"):
        engine.save(path)


@pytest.mark.parametrize("supported", [True, False])
def test_on_macos_the_drives_cache_is_flushed_too(engine, path, monkeypatch, supported):
    def full_sync(descriptor, command):
        if not supported:
            raise OSError(errno.ENOTSUP, "Operation not supported")
        calls.append(command)

    calls = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", "full", raising=False)
    monkeypatch.setattr(fcntl, "fcntl", full_sync)
    monkeypatch.setattr(os, "fsync", lambda _: calls.append("plain"))
    engine.save(path)
    assert calls == ["full" if supported else "plain"] * 2


@pytest.mark.parametrize("mode", [0o600, 0o400])
def test_an_abandoned_draft_is_removed_under_the_locking_rules_of_nfs(engine, path, monkeypatch, mode):
    def nfs_flock(descriptor, kind, flock=fcntl.flock):
        if kind == fcntl.LOCK_EX and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")
        flock(descriptor, kind)

    def open_without_privilege(name, flags, *rest, open=os.open):
        if flags & os.O_RDWR and not os.stat(name).st_mode & stat.S_IWUSR:
            raise PermissionError(errno.EACCES, "Permission denied")
        return open(name, flags, *rest)

    path.with_name(".state.saving").touch(mode)
    monkeypatch.setattr(fcntl, "flock", nfs_flock)
    monkeypatch.setattr(os, "open", open_without_privilege)
    engine.save(path, "new")
    assert (os.listdir(path.parent), Engine.load(path).meta) == (["state"], "new")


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


def share_with_one_user(path, attribute="system.posix_acl_access"):
    """Set the ACL `user::rw-, user:1234:rw-, group::---, mask::rw-, other::---`, and return its bytes."""
    entries = [(0x01, 6, -1), (0x02, 6, 1234), (0x04, 0, -1), (0x10, 6, -1), (0x20, 0, -1)]  # tag, rights, id
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, attribute, acl)
    except (AttributeError, OSError):
        pytest.skip("this file system has no POSIX ACLs")
    return acl


def refuse(*_):
    raise PermissionError(errno.EPERM, "Operation not permitted")


def test_a_replaced_file_keeps_its_acl(engine, path):
    engine.save(path)
    acl = share_with_one_user(path)
    engine.save(path)
    assert os.getxattr(path, "system.posix_acl_access") == acl


def test_a_file_whose_acl_cannot_be_copied_becomes_private(engine, path, monkeypatch):
    engine.save(path)
    share_with_one_user(path)
    monkeypatch.setattr(os, "setxattr", refuse)
    engine.save(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_replaced_file_gains_nothing_from_its_folders_default_acl(engine, path):
    engine.save(path)
    path.chmod(0o640)
    share_with_one_user(path.parent, "system.posix_acl_default")
    engine.save(path)
    assert "system.posix_acl_access" not in os.listxattr(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file any group")
@pytest.mark.parametrize(("before", "after"), [(0o660, 0o600), (0o604, 0o600), (0o664, 0o644), (0o6755, 0o755)])
def test_nobody_gains_a_right_when_the_group_cannot_be_kept(engine, path, monkeypatch, before, after):
    engine.save(path)
    os.chown(path, -1, 1234)
    path.chmod(before)
    monkeypatch.setattr(os, "fchown", refuse)
    engine.save(path)
    assert stat.S_IMODE(path.stat().st_mode) == after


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


def zero_8_kib(words):
    words[:1024] = 0


def flip_four_signs_in_a_rectangle(words):
    words[[0, 5, 256, 261]] *= -1


@pytest.mark.parametrize("damage", [zero_8_kib, flip_four_signs_in_a_rectangle])
def test_damage_that_cancels_out_in_sums_is_refused(path, damage):
    engine = Engine()
    engine.push({"x": np.full(200_000, 2.0)})
    engine.save(path)
    whole = bytearray(path.read_bytes())
    assert whole[-4:] == struct.pack("<I", zlib.crc32(whole[:-4]))
    words = np.frombuffer(whole, "<f8", 1024, offset=2**20)
    assert (words == 2).all()
    damage(words)
    path.write_bytes(whole)
    with pytest.raises(CheckpointError, match="checksum"):
        Engine.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda whole: whole[:8] + b"\3" + whole[9:], "format, 3, is newer"),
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
