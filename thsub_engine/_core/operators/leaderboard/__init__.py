"""The operator of `Leaderboard`, which keeps every row in order.

Read `rank_tree` (a B-tree that counts its rows), and then `operator` (answers, ranks and pages).
docs/internals/leaderboard.md explains both.
"""
