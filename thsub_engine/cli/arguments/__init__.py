"""Turns the command line, and a file of queries, into a job: the engine's queries and window, and the columns to read.

Read `commands` and `options` for what can be typed, and `syntax`, `functions` and `query_file` for how it is parsed.
Then `job` plans the run, with `specs`, which makes each query, and `fields`, which chooses the columns to convert.
"""
