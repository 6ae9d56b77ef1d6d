"""The sessions and the file of queries in docs/cli.md are real."""

import re
from pathlib import Path

MANUAL = (Path(__file__).parents[2] / "docs" / "cli.md").read_text(encoding="utf-8")


def test_the_examples(thsub):
    session = "".join(re.findall(r"```console\n(.*?)```", MANUAL, re.DOTALL))
    steps = re.findall(r"^\$ (cat|thsub) (.*)\n((?:[^$].*\n)*)", session, re.MULTILINE)
    assert len(steps) == session.count("$ ")
    for program, arguments, shown in steps:
        if program == "cat":
            Path(arguments).write_text(shown)
        else:
            outcome = thsub(arguments)
            assert outcome.out + outcome.err == shown
    Path("queries.toml").write_text(re.search(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1])
    assert set(thsub("run queries.toml hotels.csv").column("_query")) == {"deals", "cheap", "cities"}
