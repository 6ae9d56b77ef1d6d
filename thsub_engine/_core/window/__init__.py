"""Windows: which rows each one holds, and when it closes. docs/internals/windows.md explains the terms.

Read `clock` (the rules of time), then `timeline` (rows become steps), with its parts `expiry_queue`, `keyed`
and `single_steps`. `span` says where a span starts, and `span_rows` narrows steps to it.
`feed` applies versions, deletions and expiry times, with `marks` and `tombstones`.
`merger` makes whole rows of an update's, and `steps` applies the clock's rules for a cluster.
"""
