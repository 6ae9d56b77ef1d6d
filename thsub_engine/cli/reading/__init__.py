"""Turns a file or a pipe into batches of columns for the engine.

Read in the order of the data:

1. `settings`: which columns are wanted, and the input options.
2. `stream`: bytes become text.
3. `formats` picks one of `delimited` (with `header`), `json_records` and `parquet`. Each yields the `blocks` of cells.
4. `converters` turn cells into values, by the rules in `numbers` and `dates`. `kinds` picks the converter.
5. `reader` joins these, and deals with bad rows.
6. `ordering` sorts a file by time.
"""
