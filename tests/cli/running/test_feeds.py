"""Change feeds, reasons, refused rows and reports on the command line."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.cli.samples import any_pieces

FEED = "id,lsn,gone,price\na,1,false,50\nb,1,,60\na,3,FALSE,70\na,2,0,10\nb,2,true\nb,1,false,5\nc,1,,65\n"
COMMAND = "top 1 FILE --min price --key id --version lsn --deleted gone"
OFFERS = "id,at,ends,price\na,1,3,10\nb,2,,30\nc,3,9,20\nd,4,4,5\n"


@any_pieces
def test_versions_deletions_and_reasons(thsub):
    outcome = thsub(f"{COMMAND} --emit changes --reasons --stats", FEED)
    left = [(row["id"], row["_reason"]) for row in outcome.rows if row["_op"] < 0]
    assert left == [("a", "changed"), ("b", "deleted"), ("a", "outranked")]
    assert "2 rows changed nothing" in outcome.err
    assert "pushed 7, held 2" in outcome.err


def test_a_state_remembers_the_versions_of_deleted_keys(thsub):
    assert thsub(f"{COMMAND} --state s", FEED).column("id") == ["c"]
    assert thsub(f"{COMMAND} --state s", "id,lsn,gone,price\nb,2,,1\n").column("id") == ["c"]
    assert thsub(f"{COMMAND} --state s", "id,lsn,gone,price\nb,3,,1\n").column("id") == ["b"]
    assert thsub("top 1 FILE --min price --key id --version lsn --state s").refuses("another --deleted")


def test_a_json_file_may_have_no_deletions_or_only_those(thsub):
    outcome = thsub(f"{COMMAND} --state s", '{"id": 1, "lsn": 1, "price": 5}\n', "a.jsonl")
    assert outcome.column("id") == [1]
    assert outcome.err.startswith("thsub: no record has the field 'gone'")
    assert thsub(f"{COMMAND} --state s", '{"id": 1, "lsn": 2, "gone": true}\n', "b.jsonl").rows == []


def test_json_booleans_delete_and_other_words_are_refused(thsub):
    rows = '{"id": 1, "price": 5}\n{"id": 2, "price": 6, "gone": false}\n{"id": 1, "gone": true}\n'
    assert thsub("match - --key id --deleted gone", rows).column("id") == [2]
    assert thsub(COMMAND, FEED.replace("true", "maybe")).refuses("line 6", "'maybe'", "not true, false")
    assert thsub(COMMAND, FEED.replace("b,2,", "b,,")).refuses("line 6", "the version, 'lsn', is missing")


@any_pieces
def test_rows_expire_by_their_own_times_or_by_a_given_one(thsub):
    rows = thsub("top 1 FILE --min price --expires ends --time at --emit changes --reasons", OFFERS).rows
    changes = [(row["id"], row["_reason"]) for row in rows]
    assert changes == [("a", None), ("a", "expired"), ("b", None), ("b", "outranked"), ("c", None)]
    assert thsub("match FILE --expires ends --time at").column("id") == ["b", "c"]
    assert thsub("match FILE --expires ends --now 3").column("id") == ["b", "c", "d"]
    assert thsub("match FILE --expires ends").refuses("holds numbers", "--now", status=2)


def test_a_total_starts_again_once_its_key_has_expired(thsub):
    rows = "id,at,ends,n\na,1,5,1\na,4,8,2\na,8,20,4\n"
    assert thsub("match FILE --key id --add n --expires ends --time at", rows).column("n") == [4]


@pytest.mark.parametrize("zone", [None, UTC])
def test_dates_expire_by_the_clock_of_the_machine_also_after_a_state_with_none(thsub, zone):
    past, future = (datetime.now(zone) + timedelta(minutes=minutes) for minutes in (-5, 5))
    assert thsub("match FILE --expires ends --state s", "id,ends\na,\n").column("id") == ["a"]
    assert thsub("match FILE --expires ends --state s", f"id,ends\nb,{past}\nc,{future}\n").column("id") == ["a", "c"]


@pytest.mark.parametrize("emit", ["changes", "answers"])
def test_refused_rows_are_skipped_and_a_state_can_start_to(thsub, emit):
    command = f"top 1 FILE --max v --time t --size 2 --max-jump 10 --emit {emit}"
    good = "t,v\n1,1\n2,2\n5,3\n"
    bad = good.replace("2,2\n", "2,2\n900,9\n3,x\n")
    outcome = thsub(f"{command.replace('FILE', '-')} --on-error skip", bad)
    assert outcome.rows == thsub(command, good).rows
    assert "skipped 1 refused row; the first is line 4" in outcome.err
    assert "skipped 1 bad row" in outcome.err
    assert thsub(f"{command} --state s", "t,v\n1,1\n900,9\n").status == 1
    assert thsub(f"{command} --state s --on-error skip --finish").column("v") == [1]


def test_explain_names_the_operator(thsub):
    outcome = thsub("top 1 - --min price --where id=a --explain", OFFERS)
    assert outcome.column("id") == ["a"]
    assert "operator" in outcome.err


def test_a_file_of_queries_sets_up_a_feed(thsub):
    settings = 'key = "id"\nversion = "lsn"\ndeleted = "gone"\nexpires = "price"\nnow = 66\non_error = "skip"\n'
    Path("q.toml").write_text(settings + "[all]\ntype = 'match'\n")
    assert thsub("run q.toml FILE", FEED).column("id") == ["a"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--version lsn", "needs --key"),
        ("--key id --deleted gone --size 5", "takes no window"),
        ("--now 5", "needs --expires"),
        ("--expires lsn --now soon", "give a number"),
        ("--expires lsn --now 5 --time price", "one of --time, --now"),
        ("--on-error ignore", "raise or skip"),
        ("--reasons", "--emit changes"),
    ],
)
def test_wrong_options(thsub, options, words):
    assert thsub(f"match FILE {options}", FEED).refuses(words, status=2)
