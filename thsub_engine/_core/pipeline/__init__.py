"""Drives each row through the store, timeline, router, operators and change log.

Read `pipeline` (the parts, and the calls), then `batches` (a push is planned and committed) and `steps` (each step is
run and logged). `one_row_calls` is the short way for a single row, `calls` has what every call does first and last,
and `recovery` finishes a call that was cut short.
"""
