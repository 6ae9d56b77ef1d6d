"""The coordinator's end of the five protocols for top-k queries over all rows.

Start with `base`, the `pool` of rows that nodes have sent, and the `thresholds` that make them send. Then read `cuts`
(the default) with its `rank_estimator`, `thsub`, and the three `baselines`.
"""
