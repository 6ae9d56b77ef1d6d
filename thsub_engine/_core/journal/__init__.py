"""The compiled parts of a durable engine. `docs/internals/durable-log.md` gives the format and the rules.

Read `journal` (one logged call) and `log_writer` (frames and syncs), then `encoder` and `decoder` (records, with the
codes in `codes.pxd`), and `row_copier` (the rows for a checkpoint, in pieces).
"""
