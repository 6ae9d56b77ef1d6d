"""Defines the commands, their own options and their help. This uses `argparse`, since it starts up fastest."""

import argparse
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Final, NamedTuple, NoReturn

from thsub_engine import __version__
from thsub_engine._core.errors import did_you_mean, short_repr
from thsub_engine.cli.arguments.functions import parse_aggregates, parse_span
from thsub_engine.cli.arguments.job import QueryJob, plan_job
from thsub_engine.cli.arguments.options import (
    Emit,
    InputOptions,
    OutputOptions,
    StreamOptions,
    add_options,
    given_options,
)
from thsub_engine.cli.arguments.specs import QuerySpec
from thsub_engine.cli.arguments.syntax import parse_names, parse_order, parse_weights, parse_where
from thsub_engine.cli.errors import UsageError
from thsub_engine.cli.reading.settings import ReadSettings
from thsub_engine.cli.reading.stream import is_pipe


class CommandSpec(NamedTuple):
    query_type: str | None
    arguments: str  # among OWN_ARGUMENTS
    summary: str
    examples: str


SUMMARY: Final = "Exact skylines and rankings over a file or a live pipe, whole or window by window."
EXAMPLES: Final = """
  thsub demo
  thsub skyline hotels.csv --min price,distance --max rating
  thsub top 5 offers.csv --min price --time updated --size 1h --slide 1m
  tail -f trials.jsonl | thsub skyline - --min loss,seconds --live"""

GROUPS: Final = "--group-by --agg --having"
SPAN: Final = "--span --tz"
COMMANDS: Final = {
    "skyline": CommandSpec(
        "skyline",
        f"file --min --max --per --where --representatives {GROUPS} {SPAN}",
        "The rows that no other row beats: the Pareto front.",
        """
  thsub skyline hotels.csv --min price,distance --max rating
  thsub skyline hotels.csv --min price --max rating --per city --plot a.png
  thsub skyline trials.jsonl --min loss,seconds --size 1000 --slide 100""",
    ),
    "layers": CommandSpec(
        "skyline",
        f"file --min --max --where {GROUPS}",
        "Every row with its Pareto layer: 0 for the skyline, 1 for the next.",
        """
  thsub layers trials.csv --min loss,seconds --plot layers.png""",
    ),
    "skyband": CommandSpec(
        "skyband",
        f"k file --min --max --per --where {GROUPS} {SPAN}",
        "The rows that fewer than K rows beat.",
        """
  thsub skyband 3 hotels.csv --min price,distance --where 'rating>=4'""",
    ),
    "top": CommandSpec(
        "top_k",
        f"k file --weights --min --max --order-by --ties --per --where {GROUPS} {SPAN}",
        "The best K rows, by a weighted sum or by columns in turn.",
        """
  thsub top 5 hotels.csv --weights rating=40,price=-1
  thsub top 10 scores.csv --order-by 'points desc, at'
  thsub top 10 games.csv --key player --add points --max points --ties share
  thsub top 3 flights.parquet --max delay --per origin --format csv
  thsub top 5 offers.csv --min price --key id --time updated --size 1h
  thsub top 10 flights.csv --group-by origin,dest --agg 'n=count()' --max n
  thsub top 5 flats.csv --distance 'km=geo(59.91,10.75)' --min km""",
    ),
    "dominating": CommandSpec(
        "top_k_dominating",
        f"k file --min --max --per --where {GROUPS} {SPAN}",
        "The K rows that beat the most rows: a ranking without weights.",
        """
  thsub dominating 5 hotels.csv --min price,distance --max rating""",
    ),
    "match": CommandSpec(
        "match",
        f"file --where {GROUPS} {SPAN}",
        "The rows that satisfy every condition.",
        """
  thsub match hotels.csv --where '100<=price<200' --where city=Oslo,Rome
  thsub match flats.jsonl --where 'tags=pool and tags=wifi, price is missing'
  tail -f offers.jsonl | thsub match - --where 'price<90' --emit changes""",
    ),
    "sum": CommandSpec(
        "bounded_sum",
        f"file --of --weights --within --where {SPAN}",
        "A sum over keys, or over all rows, reported when it moves far enough.",
        """
  thsub sum meters.csv --key meter --of load
  thsub sum - --key stock --of price --weights A=10,B=-5 --within 5 --live""",
    ),
    "run": CommandSpec(
        None,
        "queries file",
        "Many queries in one pass. Options given here override the file's.",
        """
  thsub run queries.toml offers.csv --format csv
with queries.toml:
  key = "id"
  window = {time = "updated", size = "1h", slide = "1m"}
  queries.deals = {type = "skyline", min = ["price", "distance"]}
  queries.cheap = {type = "top_k", k = 3, min = "price", where = "rooms>1"}""",
    ),
    "demo": CommandSpec(None, "", "Replay a week of New York flights through three queries.", "\n  thsub demo"),
}

OWN_ARGUMENTS: Final[dict[str, dict[str, Any]]] = {
    "k": {"metavar": "K", "type": int, "help": "a whole number from 1"},
    "queries": {"metavar": "QUERIES", "type": Path, "help": "a TOML file"},
    "file": {"metavar": "FILE", "help": "CSV, TSV, JSON Lines, JSON or Parquet; - for a pipe"},
    "--min": {"metavar": "COLUMNS", "action": "append", "help": "where smaller is better, as in price,distance"},
    "--max": {"metavar": "COLUMNS", "action": "append", "help": "where larger is better"},
    "--weights": {"metavar": "PAIRS", "action": "append", "help": "NAME=NUMBER,... as in the examples"},
    "--order-by": {"metavar": "ORDER", "action": "append", "help": "as in 'points desc, at'; alone, or after a score"},
    "--ties": {"metavar": "RULE", "choices": ["first", "share"], "help": "first (the default), or share: 1, 1, 3"},
    "--representatives": {"metavar": "K", "type": int, "help": "write only K rows, spread over the front"},
    "--per": {"metavar": "COLUMNS", "action": "append", "help": "answer for each group of these"},
    "--of": {"metavar": "COLUMN", "required": True, "help": "the column to add up"},
    "--within": {"metavar": "NUMBER", "type": float, "help": "report only moves larger than this"},
    "--where": {"metavar": "TEST", "action": "append", "help": "as in 'price<=200' or city=Oslo,Rome; repeatable"},
    "--group-by": {"metavar": "COLUMNS", "action": "append", "help": "read one row for each group of these"},
    "--agg": {
        "metavar": "NAME=CALL",
        "action": "append",
        "help": "as in 'n=count()'; also count_distinct, sum, mean, min, max",
    },
    "--having": {"metavar": "TEST", "action": "append", "help": "as --where, but on the groups: 'n>=20'"},
    "--span": {"metavar": "SPAN", "help": "only the window's last 1h, say; or this hour, day, week, month or year"},
    "--tz": {"metavar": "ZONE", "help": "of --span day and the like, as in Europe/Oslo; by default UTC"},
}


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    parser, parsers = _parsers()
    given, unknown = parser.parse_known_args(arguments)
    if unknown:
        own = parsers.get(given.command, parser)
        options = [word for word in own.format_help().split() if word.startswith("--")]
        word = unknown[0]
        advice = did_you_mean(word, options) if word.startswith("-") else "; join names with commas, as in a,b"
        own.error(f"{short_repr(word)} is not expected{advice}")
    if given.command is None:
        parser.print_help(sys.stderr)
        raise SystemExit(2)
    return given


def job_arguments(given: argparse.Namespace) -> tuple[QueryJob, str, ReadSettings, OutputOptions]:
    """Make a query command's job, and return it with the input's name and the other options."""
    specs, window = _specs_and_window(given)
    source, output = given_options(InputOptions, given), given_options(OutputOptions, given)
    whole_input = not (output.state or is_pipe(given.file))
    job = plan_job(specs, window, readable_keys=bool(output.plot or output.state), whole_input=whole_input)
    layers, count = given.command == "layers", vars(given).get("representatives")
    if (layers or count is not None) and (job.window or output.live or output.emit == Emit.CHANGES):
        name = "layers" if layers else "--representatives"
        raise UsageError(f"{name} answers once, at the input's end, so it takes no window, --live or --emit changes")
    if count is not None and (count < 1 or given.per):
        raise UsageError("--representatives takes a whole number from 1, and no --per")
    job = replace(job, names_queries=given.command == "run", layers=layers, representatives=count)
    settings = source.settings()
    return job, given.file, replace(settings, skip_bad_rows=settings.skip_bad_rows or job.skips_errors), output


def _parsers() -> tuple[_ArgumentParser, dict[str, _ArgumentParser]]:
    def described(summary: str, examples: str) -> dict[str, Any]:
        style = {"formatter_class": argparse.RawDescriptionHelpFormatter, "allow_abbrev": False}
        return {"description": f"{summary}\n\nexamples:{examples}", **style}

    parser = _ArgumentParser("thsub", **described(SUMMARY, EXAMPLES))
    parser.add_argument("--version", action="version", version=f"thsub {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", title="commands")
    for name, command in COMMANDS.items():
        arguments = command.arguments.split()
        positional = [argument.upper() for argument in arguments if not argument.startswith("-")]
        usage = " ".join(["%(prog)s", *positional, "[options]"])
        own = commands.add_parser(name, help=command.summary, usage=usage, **described(*command[2:]))
        if arguments:
            add_options(own, {argument: OWN_ARGUMENTS[argument] for argument in arguments})
    return parser, commands.choices


def _specs_and_window(given: argparse.Namespace) -> tuple[dict[str, QuerySpec], StreamOptions]:
    window = given_options(StreamOptions, given)
    if given.command != "run":
        return {given.command: _spec(given)}, window
    from thsub_engine.cli.arguments.query_file import read_queries  # loads tomllib

    specs, defaults = read_queries(given.queries)
    return specs, replace(window, **{name: value for name, value in defaults.items() if vars(window)[name] is None})


def _spec(given: argparse.Namespace) -> QuerySpec:
    command = COMMANDS[given.command]
    names = (argument.lstrip("-").replace("-", "_") for argument in command.arguments.split())
    arguments = {name: value for name in names if (value := getattr(given, name)) is not None}
    for name in "file", "representatives":
        arguments.pop(name, None)
    order = parse_order(arguments.pop("order_by", ()))
    conditions = [condition for text in arguments.pop("where", ()) for condition in parse_where(text)]
    having = [condition for text in arguments.pop("having", ()) for condition in parse_where(text, "--having")]
    if "group_by" in arguments:
        by, aggregates = (
            parse_names(arguments.pop("group_by"), "--group-by"),
            parse_aggregates(arguments.pop("agg", ())),
        )
        arguments["over"] = {"by": by, "aggregates": aggregates}
    elif having or "agg" in arguments:
        raise UsageError("--agg and --having describe groups, so they need --group-by")
    if arguments.keys() & {"span", "tz"}:
        arguments["span"] = parse_span(arguments.get("span"), arguments.pop("tz", None))
    for name in arguments.keys() & {"min", "max", "per"}:
        arguments[name] = parse_names(arguments[name], f"--{name}")
    if "weights" in arguments:
        arguments["weights"] = parse_weights(arguments["weights"])
    _check_ranking(given.command, arguments, bool(order))
    return QuerySpec({"type": command.query_type, **arguments}, conditions, order, having)


def _check_ranking(command: str, arguments: dict[str, Any], order: bool) -> None:
    has_directions = bool(arguments.keys() & {"min", "max"})
    if command == "top" and has_directions == ("weights" in arguments) and (has_directions or not order):
        either = "either by --min or --max, or by a weighted sum as in --weights rating=40,price=-1"
        raise UsageError(f"rank {either}; or in turn, as in --order-by 'points desc, at'")
    signs = dict.fromkeys(arguments.get("min", ()), -1) | dict.fromkeys(arguments.get("max", ()), 1)
    if command == "top" and len(signs) > 1:
        weights = shlex.quote(",".join(f"{name}={sign}" for name, sign in signs.items()))
        terms = shlex.quote(", ".join(name + " desc" * (sign > 0) for name, sign in signs.items()))
        advice = f"to rank by a sum, pass --weights {weights}, and to rank by each in turn, --order-by {terms}"
        raise UsageError(f"top takes one column in --min or --max; {advice}")
    if "--min" in COMMANDS[command].arguments and command != "top" and not has_directions:
        raise UsageError("name the columns to compare, as in --min price,distance --max rating")
