"""What a kill, a power cut or damage leaves."""

import os
import shutil
import struct
import subprocess
import sys
import zlib
from random import Random

import pytest

from tests.durable.story import compacting_often, create, make_call, state, state_in, twin_after
from thsub_engine import CheckpointError, Engine
from thsub_engine._core.journal.log_writer import frame
from thsub_engine.durable import frames

FUZZ_ROUNDS = int(os.environ.get("THSUB_FUZZ_ROUNDS", 60))


def test_kills_at_random_moments_lose_nothing():
    subprocess.run([sys.executable, "-m", "tests.durable.crashes", "12"], check=True, timeout=200)


def frames_of(path):
    """List the end, the number and the records of each frame."""
    reader = frames.FrameReader(path.name, path.read_bytes())
    return [(reader.end, number, bytes(data)) for number, data in reader]


@pytest.fixture
def killed(tmp_path):
    """A folder with three calls in its log, as a kill leaves it; and the rows after each number of them."""
    with Engine.open(tmp_path / "live", key="id") as engine:
        rows = [engine.rows()]
        for call, argument in (engine.push_one, {"id": 1}), (engine.push, {"id": ["b"]}), (engine.delete, [1]):
            call(argument)
            rows.append(engine.rows())
        shutil.copytree(tmp_path / "live", tmp_path / "killed")
    return tmp_path / "killed", rows


@pytest.mark.parametrize("filling", [b"", b"\0", b"\xa5"], ids=["cut off", "zeros", "other bytes"])
def test_a_log_that_ends_at_any_byte_has_its_whole_calls_and_goes_on(killed, filling):
    folder, rows = killed
    (log,) = folder.glob("*.log")
    data, ends = log.read_bytes(), [end for end, _, _ in frames_of(log)]
    for size in range(frames.HEADER_BYTES, ends[-1] + 1):
        log.write_bytes(left := data[:size] + filling * 300)
        whole = sum(left[:end] == data[:end] for end in ends)
        with Engine.open(folder, sync=False) as engine:
            assert engine.rows().tolist("_seq") == rows[whole].tolist("_seq")
            engine.push_one({"id": "next"})
        if size % 10 == 0:
            with Engine.open(folder, sync=False) as engine:
                assert engine.get("next")


def test_a_last_frame_may_have_any_of_its_parts_lost(killed):
    folder, rows = killed
    (log,) = folder.glob("*.log")
    data, (*_, start, end) = log.read_bytes(), [end for end, _, _ in frames_of(log)]
    for at in range(start, end - 8, 4):
        log.write_bytes(data[:at] + b"\xff" * 8 + data[at + 8 :])
        with Engine.open(folder, sync=False) as engine:
            assert engine.rows() == rows[-2]


def test_damage_to_any_byte_before_the_last_frame_is_an_error_and_changes_no_file(killed):
    folder, _ = killed
    Engine.open(folder).close()  # so the last frame is the empty one that closes the log
    (log,) = folder.glob("*.log")
    for path, stop, stride in (log, frames_of(log)[-2][0], 1), (folder / "thsub.checkpoint", None, 7):
        data = path.read_bytes()
        for at in range(0, stop or len(data), stride):
            path.write_bytes(damaged := data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])
            with pytest.raises(CheckpointError, match=f"{path.name} is damaged"):
                Engine.open(folder)
            assert path.read_bytes() == damaged
        path.write_bytes(data)


def test_a_missing_frame_or_file_is_an_error(killed):
    folder, _ = killed
    (log,) = folder.glob("*.log")
    data, (first, second, _) = log.read_bytes(), [end for end, _, _ in frames_of(log)]
    log.write_bytes(data[:first] + data[second:])
    with pytest.raises(CheckpointError, match="frame 1 is missing"):
        Engine.open(folder)
    log.unlink()
    with pytest.raises(CheckpointError, match=f"{log.name} is missing"):
        Engine.open(folder)
    log.write_bytes(data)
    (folder / "thsub.checkpoint").unlink()
    with pytest.raises(CheckpointError, match=r"thsub\.checkpoint is missing"):
        Engine.open(folder, key="id")
    assert log.read_bytes() == data


def test_a_newer_format_is_refused(killed):
    folder, _ = killed
    (log,) = folder.glob("*.log")
    header = frames.HEADER.pack(frames.MAGIC, frames.FORMAT + 1, bytes(8))
    log.write_bytes(header + struct.pack("<I", zlib.crc32(header)))
    with pytest.raises(CheckpointError, match="upgrade thsub-engine"):
        Engine.open(folder)


def test_every_call_that_has_returned_is_in_what_has_been_synced(tmp_path, monkeypatch):
    """A power cut keeps only the names and the contents that have been synced."""
    folder, contents, names = tmp_path / "live", {}, {}

    def noting(sync):
        def note(descriptor):
            sync(descriptor)
            inodes = {entry.name: entry.inode() for entry in os.scandir(folder)}
            if os.path.samestat(status := os.fstat(descriptor), folder.stat()):
                names.clear()
                names.update(inodes)
            contents.update({own: (folder / name).read_bytes() for name, own in inodes.items() if own == status.st_ino})

        return note

    twin = twin_after(0)
    with compacting_often(), monkeypatch.context() as patch:
        for name in {"fsync", "fdatasync"} & set(dir(os)):
            patch.setattr(os, name, noting(getattr(os, name)))
        patch.delattr("fcntl.F_FULLFSYNC", raising=False)
        images = []
        with create(folder) as engine:
            for step in range(40):
                make_call(engine, step), make_call(twin, step)
                engine._journal.wait_for_compaction()
                images.append(({name: contents.get(inode, b"") for name, inode in names.items()}, state(twin)))
    assert len({name for image, _ in images for name in image if name.endswith(".log")}) > 2
    for number, (image, wanted) in enumerate(images):
        (cut := tmp_path / str(number)).mkdir()
        for name, data in image.items():
            (cut / name).write_bytes(data)
        assert state_in(cut, tmp_path / "copy") == wanted


@pytest.mark.parametrize("pattern", ["*.log", "*.checkpoint"])
def test_records_that_are_wrong_under_a_right_checksum_open_or_are_refused(tmp_path, pattern):
    with create(tmp_path, sync=False) as engine, compacting_often():
        engine._journal.most_calls = 25
        for step in range(26):
            make_call(engine, step)
        engine._journal.wait_for_compaction()
        engine._journal.most_bytes = 1 << 30
        for step in range(26, 45):
            make_call(engine, step)
    originals = {path: path.read_bytes() for path in tmp_path.iterdir()}
    (path,) = tmp_path.glob(pattern)
    found, random, refused = frames_of(path), Random(1), 0
    header, marker = frames.new_header()
    for _ in range(FUZZ_ROUNDS):
        for own, data in originals.items():
            own.write_bytes(data)
        chosen = random.choice([number for _, number, data in found if data])
        changed = [frame(marker, n, [mutated(data, random) if n == chosen else data]) for _, n, data in found]
        path.write_bytes(header + b"".join(changed))
        try:
            with Engine.open(tmp_path, sync=False) as engine:
                engine._check()
                list(engine.rows())
        except CheckpointError:
            refused += 1
    assert FUZZ_ROUNDS // 4 < refused < FUZZ_ROUNDS


def mutated(data, random):
    at, length = random.randrange(len(data)), random.choice([0, 1, 1, 1, 1, 4, 50])
    elsewhere = random.randrange(len(data))
    options = [
        random.randbytes(length),
        bytes([random.randrange(13)]),
        b"\xff" * length,
        data[elsewhere:][:length],
        b"",
    ]
    return data[:at] + random.choice(options) + data[at + length :]
