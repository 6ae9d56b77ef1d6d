"""Holds each row once, in a slot.

Read `store` first, then `columns` (the columns as pushed), `copied_rows` (rows on their way out) and `row_writer`
(single rows). The rest serves queries: `derived` (the columns that they read), `order_column` and `order_text` (those
for exact order), `dictionary` and `code_table` (codes for values), `conditions`, `families` and `rank_values`.
"""
