"""Holds each row once, in a slot.

Read `store` first, then `columns` (the columns as pushed) and `copied_rows` (rows on their way out). The rest serves
queries: `derived` (the columns that they read), `dictionary` (codes for values), `conditions`, `families` and
`rank_values`.
"""
