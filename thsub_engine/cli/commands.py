"""The commands, their own options and their help."""

import inspect
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any, Final, TypeVar

import typer
from typer import Argument, Option

from thsub_engine import __version__
from thsub_engine.cli.job import Request, plan_job
from thsub_engine.cli.options import InputOptions, OutputOptions, WindowOptions
from thsub_engine.cli.problems import UsageError
from thsub_engine.cli.queryfile import read_queries
from thsub_engine.cli.run import Run
from thsub_engine.cli.syntax import parse_names, parse_weights, parse_where

Group = TypeVar("Group", WindowOptions, InputOptions, OutputOptions)
GROUPS: Final = (WindowOptions, InputOptions, OutputOptions)
COMMANDS: Final[dict[str, Callable[..., None]]] = {}


def application(first_argument: str) -> typer.Typer:
    """Setting up a command's options takes a while, so a command that is named is the only one."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_thsub)
    for name in [first_argument] if first_argument in COMMANDS else COMMANDS:
        app.command(name)(COMMANDS[name])
    return app


def _query_option(flag: str, metavar: str, text: str) -> Any:
    return Option(flag, metavar=metavar, help=text, rich_help_panel="Query", show_default=False)


File = Annotated[
    str, Argument(metavar="FILE", help="CSV, TSV, JSON Lines, JSON or Parquet; - for a pipe.", show_default=False)
]
K = Annotated[int, Argument(metavar="K", help="A whole number from 1.", show_default=False)]
Min = Annotated[list[str] | None, _query_option("--min", "COLUMNS", "Where smaller is better, as in price,distance.")]
Max = Annotated[list[str] | None, _query_option("--max", "COLUMNS", "Where larger is better.")]
Per = Annotated[list[str] | None, _query_option("--per", "COLUMNS", "Answer for each group of these.")]
Where = Annotated[list[str] | None, _query_option("--where", "TEST", "'price<=200', 'city=Oslo,Rome'. Repeatable.")]
Asked = tuple[dict[str, Request], dict[str, Any]]  # the queries by name, and defaults for the window's options


def _command(name: str) -> Callable[[Callable[..., Asked]], None]:
    """Make a command of a function that says what is asked, adding the file and the shared options to its own."""

    def register(ask: Callable[..., Asked]) -> None:
        def command(file: str, **given: Any) -> None:
            window, source, output = _pop(WindowOptions, given), _pop(InputOptions, given), _pop(OutputOptions, given)
            requests, defaults = ask(**given)
            window = replace(window, **{key: value for key, value in defaults.items() if getattr(window, key) is None})
            raise typer.Exit(Run(plan_job(requests, window), file, source.settings(), output, named=name == "run").go())

        own = list(inspect.signature(ask).parameters.values())
        arguments = [parameter for parameter in own if parameter.default is parameter.empty]
        file = inspect.Parameter("file", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=File)
        shared = [parameter for group in GROUPS for parameter in inspect.signature(group).parameters.values()]
        parameters = [*arguments, file, *own[len(arguments) :], *shared]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        command.__doc__ = ask.__doc__
        COMMANDS[name] = command

    return register


def _pop(group: type[Group], given: dict[str, Any]) -> Group:
    return group(**{field.name: given.pop(field.name) for field in fields(group)})


def _one(name: str, where: list[str] | None, **arguments: object) -> Asked:
    conditions = [condition for text in where or () for condition in parse_where(text)]
    return {name: Request(arguments, conditions)}, {}


def _directions(smaller: list[str] | None, larger: list[str] | None, per: list[str] | None) -> dict[str, list[str]]:
    if not smaller and not larger:
        raise UsageError("name the columns to compare, as in --min price,distance --max rating")
    given = {"min": smaller, "max": larger, "per": per}
    return {name: parse_names(texts, f"--{name}") for name, texts in given.items() if texts}


def _show_version(asked: bool) -> None:
    if asked:
        print(f"thsub {__version__}")
        raise typer.Exit


def _thsub(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    """Exact skylines and rankings over a file or a live pipe, whole or window by window.

    \b
    Examples:
      thsub demo
      thsub skyline hotels.csv --min price,distance --max rating
      thsub top 5 offers.csv --min price --time updated --size 1h --slide 1m
      tail -f trials.jsonl | thsub skyline - --min loss,seconds --live
    """


@_command("skyline")
def _skyline(smaller: Min = None, larger: Max = None, per: Per = None, where: Where = None) -> Asked:
    """The rows that no other row beats: the Pareto front.

    \b
    Examples:
      thsub skyline hotels.csv --min price,distance --max rating
      thsub skyline hotels.csv --min price --max rating --per city --plot a.png
      thsub skyline trials.jsonl --min loss,seconds --size 1000 --slide 100
    """
    return _one("skyline", where, type="skyline", **_directions(smaller, larger, per))


@_command("skyband")
def _skyband(k: K, smaller: Min = None, larger: Max = None, per: Per = None, where: Where = None) -> Asked:
    """The rows that fewer than K rows beat.

    \b
    Examples:
      thsub skyband 3 hotels.csv --min price,distance --where 'rating>=4'
    """
    return _one("skyband", where, type="skyband", k=k, **_directions(smaller, larger, per))


@_command("top")
def _top(
    k: K,
    weights: Annotated[list[str] | None, _query_option("--weights", "PAIRS", "As in rating=40,price=-1.")] = None,
    smaller: Annotated[list[str] | None, _query_option("--min", "COLUMN", "Or: the smallest of one column.")] = None,
    larger: Annotated[list[str] | None, _query_option("--max", "COLUMN", "Or: the largest.")] = None,
    per: Per = None,
    where: Where = None,
) -> Asked:
    """The K rows with the highest weighted sum.

    \b
    Examples:
      thsub top 5 hotels.csv --weights rating=40,price=-1
      thsub top 3 flights.parquet --max delay --per origin --format csv
      thsub top 5 offers.csv --min price --key id --time updated --size 1h
    """
    ends = {"min": parse_names(smaller or (), "--min"), "max": parse_names(larger or (), "--max")}
    if bool(weights) == bool(smaller or larger):
        raise UsageError("rank either by --min or --max, or by a weighted sum as in --weights rating=40,price=-1")
    score = {"weights": parse_weights(weights)} if weights else ends
    return _one("top", where, type="top_k", k=k, per=parse_names(per or (), "--per"), **score)


@_command("dominating")
def _dominating(k: K, smaller: Min = None, larger: Max = None, per: Per = None, where: Where = None) -> Asked:
    """The K rows that beat the most rows: a ranking without weights.

    \b
    Examples:
      thsub dominating 5 hotels.csv --min price,distance --max rating
    """
    return _one("dominating", where, type="top_k_dominating", k=k, **_directions(smaller, larger, per))


@_command("match")
def _match(where: Where = None) -> Asked:
    """The rows that satisfy every condition.

    \b
    Examples:
      thsub match hotels.csv --where '100<=price<200' --where city=Oslo,Rome
      tail -f offers.jsonl | thsub match - --where 'price<90' --emit changes
    """
    return _one("match", where, type="match")


@_command("sum")
def _sum(
    of: Annotated[str | None, _query_option("--of", "COLUMN", "The column to add up.")] = None,
    weights: Annotated[list[str] | None, _query_option("--weights", "PAIRS", "KEY=WEIGHT,... Else all keys.")] = None,
    within: Annotated[float, _query_option("--within", "NUMBER", "Report only moves larger than this.")] = 0.0,
    where: Where = None,
) -> Asked:
    """A sum over each key's latest row, reported when it moves far enough.

    \b
    Examples:
      thsub sum meters.csv --key meter --of load
      thsub sum - --key stock --of price --weights A=10,B=-5 --within 5 --live
    """
    if of is None:
        raise UsageError("name the column to add up, as in --of price")
    return _one("sum", where, type="bounded_sum", weights=weights and parse_weights(weights), of=of, within=within)


@_command("run")
def _run(queries: Annotated[Path, Argument(metavar="QUERIES", help="A TOML file.", show_default=False)]) -> Asked:
    """Many queries in one pass. Options given here override the file's.

    \b
    Examples:
      thsub run queries.toml offers.csv --format csv
    with queries.toml:
      key = "id"
      window = {time = "updated", size = "1h", slide = "1m"}
      queries.deals = {type = "skyline", min = ["price", "distance"]}
      queries.cheap = {type = "top_k", k = 3, min = "price", where = "rooms>1"}
    """
    return read_queries(queries)


def _demo() -> None:
    """Replay a week of New York flights through two queries.

    \b
    Examples:
      thsub demo
    """
    from thsub_engine.cli.demo import run_demo

    run_demo()


COMMANDS["demo"] = _demo
