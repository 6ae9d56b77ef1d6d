"""Turns rows into text: JSON Lines, CSV, a table, or a view that updates in place.

Read `values` and `escaping` for single cells, `formats` and `grid` for rows, and then `display`, which writes them.
"""
