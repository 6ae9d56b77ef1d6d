"""Runs a job: feeds the engine, and keeps the output and the `--state` file consistent with it.

Read `run` first. It cuts batches into engine `calls`, and `emitters` decide what to write after each, in the rows that
`results` makes. `state` is the checkpoint, `history` knows which files it has taken, and `interrupts` defers Ctrl-C.
`expiry` moves the time on for `--expires`.
`fronts` finds layers and representatives, `plots` draws `--plot`, and `migration` mends the states of release 0.1.0.
"""
