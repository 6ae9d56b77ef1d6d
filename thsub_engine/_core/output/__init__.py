"""Turns what operators write into the `Changes` that a call returns.

Read `change_log` (which orders a step's output), `change_buffer` (which copies its rows out of the store), and then
`changes` and `delta`, which users see. `netting` merges deltas that have already been returned.
"""
