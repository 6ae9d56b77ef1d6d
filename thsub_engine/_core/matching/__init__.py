"""Finds, among many lists of conditions, those that a row meets. The method is in docs/internals/routing.md.

Read `bounds` (what an index knows of a condition), then `box_tree` (a tree over those bounds), and then
`condition_index` (inverted lists over such trees, with adding and removing).
"""
