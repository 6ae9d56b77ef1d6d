"""The splitting of delimited text."""

import csv
import io
import random

from thsub_engine._core.csv.rows import Splitter, TextRows


def test_fuzzed_text_splits_as_the_csv_module_does():
    rng, good = random.Random(2), 0
    for _ in range(5000):
        separator = rng.choice(",,\t")
        letters = ['"', '"', separator, separator, " ", "\n", "a", "\0", "é"]
        text = "".join(rng.choices(letters, k=rng.randrange(16))) + "\n"
        rows = TextRows(text.encode(), Splitter(separator, "double"), b"header", 2, 2, [0, 1])
        whole = text.encode().removesuffix(rows.rest).decode()
        reader = csv.reader(io.StringIO(whole), delimiter=separator, skipinitialspace=True)
        expected, line = {}, 0
        for row in reader:
            expected[line], line = [cell.strip() for cell in row], reader.line_num
        assert rows.lines == line
        lines = rows.first_lines().tolist()
        assert {*lines, *(line for line, *_ in rows.bad)} >= {line for line, row in expected.items() if any(row)}
        for line, *cells in zip(lines, *(column.texts() for column in rows.cells.values()), strict=True):
            for cell, other in zip(cells, [*expected[line], ""], strict=False):
                keeps_quotes = cell.startswith('"') and cell in text  # text follows them, and `csv` drops them
                assert cell == other or keeps_quotes, text
            good += 1
    assert good > 500
