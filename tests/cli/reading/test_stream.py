"""Encodings, compression and the limit on a line."""

import io

import pyarrow as pa
import pytest

from tests.cli.samples import CLEAN, COMMAND, EXPECTED, any_pieces, summary
from thsub_engine.cli.reading import stream


def test_the_encoding_is_chosen_where_ascii_ends(thsub, monkeypatch):
    monkeypatch.setattr(stream, "PIECE_BYTES", 64)
    start = "n,city\n" + "1,Oslo\n" * 50
    for city, encoding in [("Malmö €", "cp1252"), ("\u22125", "utf-8"), ("東京" * 40, "utf-8"), ("🙂" * 40, "utf-16")]:
        assert thsub("top 1 FILE --max n", f"{start}2,{city}\n".encode(encoding)).column("city") == [city]
    assert thsub("top 1 FILE --max n", f"{start}1,é\n{start}".encode() + b"1,\xe9\n").refuses("line 104", "--encoding")


@pytest.mark.parametrize("start", ["", "n,m\n1,", 'n,m\n1,"' + "x\n" * 100, '{"n": "'])
def test_an_endless_line_is_refused_at_the_limit(thsub, monkeypatch, start):
    class Endless(io.BytesIO):
        def read1(self, size):
            self.given = getattr(self, "given", 0) + size
            assert self.given < 3 * stream.MAX_LINE
            return self.read() or b"x" * size

    monkeypatch.setattr(
        "thsub_engine.cli.reading.stream.sys", type("sys", (), {"stdin": io.TextIOWrapper(Endless(start.encode()))})
    )
    assert thsub("top 1 - --max n").refuses("4,000,000 bytes")


@pytest.mark.parametrize("name", ["rows.parquet", "rows.csv.gz", "rows.csv.xz", "rows.csv.bz2"])
def test_damaged_files(thsub, name):
    assert thsub("top 1 FILE --max n", b"PAR1 but not really", name).refuses(name)


@any_pieces
@pytest.mark.parametrize("source", ["FILE", "-"])
@pytest.mark.parametrize(
    ("data", "line"),
    [(b"1,Z\xc3\xbcrich\n2,caf\xe9\n", 3), (b"1,caf\xe9\n2,Z\xc3\xbcrich\n", 2), (b"1,a\n2,Z\xc3\xbcrich \xe9", 3)],
)
def test_utf8_with_a_stray_byte_is_refused(thsub, source, data, line):
    assert thsub(f"top 9 {source} --max n", b"n,city\n" + data).refuses(f"line {line}:", "0xe9", "--encoding")


@any_pieces
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_short_text_in_each_default_encoding_is_read(thsub, encoding):
    for text in ["£5", "°C ½", "é", "™", "Ærø", "€" * 20]:
        assert thsub("top 1 FILE --max n", f"n,text\n1,{text}".encode(encoding)).column("text") == [text]


@any_pieces
def test_zstandard_is_read(thsub):
    data = pa.compress(CLEAN.encode(), "zstd", asbytes=True)
    assert summary(thsub(COMMAND, data, "rows.csv.zst")) == EXPECTED
    assert thsub(COMMAND, data[:-9], "rows.csv.zst").refuses("damaged")
