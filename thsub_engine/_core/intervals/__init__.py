"""Finds the intervals that hold a value, with Hashed Multiple Lists. The method is in docs/internals/intervals.md.

Read `cells` (the data, and the division of the number line), then `hashed_lists` (the index, which the router uses),
and then `interval_index` and `interval_input` (the public class over it).
"""
