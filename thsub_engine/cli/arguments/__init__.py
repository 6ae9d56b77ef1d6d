"""Turns the command line, and a file of queries, into a job: the engine's queries and window, and the columns to read.

Read `commands` and `options` for what can be typed, `syntax` and `query_file` for how it is parsed, and then `job`.
"""
