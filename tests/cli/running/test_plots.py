"""`--plot`."""

from pathlib import Path

import pytest

from tests.cli.samples import TABLE


@pytest.mark.parametrize(
    ("command", "title"),
    [
        ("skyline FILE --min a --max b --where a>0,a!=3 --where b!=x", "Skyline: {} of"),
        ("top 3 FILE --weights a=1,b=2", "TopK: 3 of 80 rows"),
        ("top 3 FILE --max a --key g --size 20 --slide 5", "end of window"),
        ("sum FILE --of a --key g --within 2 --emit changes", "Sum of a, to within 2"),
    ],
)
def test_a_plot_has_its_title_and_changes_no_output(thsub, command, title):
    assert thsub(f"{command} --plot out.svg", TABLE) == thsub(command)
    assert title.format(len(thsub(command).rows)) in Path("out.svg").read_text()


def test_a_ranking_is_drawn_from_where_a_state_left_off(thsub):
    command = "top 2 FILE --max v --key id --emit changes --state s"
    thsub(command, "id,v\nearlier,1\n")
    assert thsub(f"{command} --plot out.svg", "id,v\nlater,2\n").column("id") == ["later"]
    assert "earlier" in Path("out.svg").read_text()
