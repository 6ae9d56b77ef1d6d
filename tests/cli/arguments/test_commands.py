"""Usage errors and help."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.cli.samples import TABLE
from thsub_engine.cli import demo, dispatch


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("skyline FILE", "--min"),
        ("skyline FILE --min a --max a", "'a'"),
        ("top 0 FILE --max a", "k=0"),
        ("top 1 FILE --max a --weights b=1", "--weights"),
        ("top 1 FILE --max a --size 1h", "--time"),
        ("top 1 FILE --max a --time b", "--size"),
        ("top 1 FILE --max a --size 2 --slide 3", "--slide 3 is above --size 2"),
        ("top 1 FILE --max a --time b --size soon", "'soon'"),
        ("top 1 FILE --max a --live", "terminal"),
        ("top 1 FILE --max a --finish", "--state"),
        ("top 1 FILE --max a --encoding rot13", "--encoding"),
        ("top 1 FILE --max a --separator ab", "--separator"),
        ("top 1 FILE --max a --decimal dot", "--decimal"),
        ("top 1 FILE --max a --date-format dd/mm", "--date-format"),
        ("sum FILE --of a --weights x=1", "--key"),
        ("top 1 FILE --max a --plot out.txt", ".png"),
        ("top 1 FILE --max a --plot nowhere/out.png", "nowhere"),
        ("sum FILE --of a --plot out.png", "--emit changes"),
        ("match FILE --plot out.png", "--plot"),
        ("sum FILE --key g", "--of"),
        ("run nowhere.toml FILE", "nowhere.toml"),
    ],
)
def test_bad_usage_exits_2(thsub, command, words):
    assert thsub(command, TABLE).refuses(words, status=2)


def test_unknown_options_exit_2_and_missing_files_1(thsub):
    assert thsub("skyline FILE --mni a", TABLE).refuses("did you mean '--min'", status=2)
    assert thsub("skyline FILE --min a b").refuses("'b'", "commas", status=2)
    assert thsub("top FILE --min a").refuses("thsub top --help", status=2)
    assert thsub("").status == 2
    assert thsub("skyline nowhere.csv --min a").refuses("nowhere.csv", "No such file")
    assert thsub("skyline . --min a").refuses("rows.csv", "Parquet")


def test_a_missing_extra_says_how_to_install_it(thsub, monkeypatch):
    monkeypatch.setitem(sys.modules, "rich", None)
    assert thsub("demo").refuses("rich", "pip install", "[cli]")


@pytest.mark.parametrize("name", ["", "skyline", "skyband", "top", "dominating", "match", "sum", "run", "demo"])
def test_the_examples_in_the_help_are_good_usage(thsub, monkeypatch, name):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(dispatch, "run_job", lambda *_: 0)
    monkeypatch.setattr(demo, "run_demo", lambda: 0)
    text = thsub(f"{name} --help").out
    if name == "run":
        Path("queries.toml").write_text("\n".join(re.findall(r"^ +(\S+ = .*)", text, re.MULTILINE)))
    examples = re.findall(r"(?:^  +|\| )thsub (.*)", text, re.MULTILINE)
    assert examples
    for example in examples:
        assert thsub(shlex.join(shlex.split(example))).status == 0, example


@pytest.mark.parametrize(("options", "weights"), [("--max a,b", "a=1,b=1"), ("--min a --max b", "a=-1,b=1")])
def test_top_with_several_columns_advises_weights(thsub, options, weights):
    assert thsub(f"top 1 FILE {options}", TABLE).refuses(f"--weights {weights}", status=2)
