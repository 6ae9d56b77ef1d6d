"""Operators: each takes a step's arrivals and departures, and writes the net change of its queries' answers.

Read `base` first, which is their interface and splits a step into groups. Then each folder is one kind:

    sums/        `BoundedSum`; the smallest, and the one to copy
    topk/        `TopK`
    dominance/   `Skyline`, `Skyband` and `TopKDominating`

A new kind of query gets a folder here with a subclass of `Operator`, a class in `thsub_engine.queries`, and code in
`thsub_engine.planning` that makes the operator and adds the query to it.
"""
