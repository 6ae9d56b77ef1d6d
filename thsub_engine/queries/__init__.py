"""Queries as immutable values. They know nothing of how they are answered, which `planning` decides.

Read `kinds` (the query classes), then `conditions` (what `where=` takes), and then `json_form`.
"""
