"""The compiled part of the command's readers.

Read `rows`, which splits delimited text into cells, and then `cells`, which holds a column of them and converts the
common forms of numbers and dates.
"""
