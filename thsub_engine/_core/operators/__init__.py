"""Operators: each takes a step's arrivals and departures, and writes the net change of its queries' answers.

Read `base` first, which is their interface and splits a step into groups. Then each folder is one kind:

    leaderboard/  `Leaderboard`; the simplest, and the one to copy
    topk/         `TopK`
    dominance/    `Skyline`, `Skyband` and `TopKDominating`
    sums/         `BoundedSum`, whose answer is a number and not rows

`thsub_engine/planning/plans.py` lists the steps for adding a kind of query.
"""
