"""Queries as immutable values. They know nothing of how they are answered, which `planning` decides.

Read `kinds` (the query classes), then `conditions` and `order` (what `where=` and `order_by=` take),
`distances`, and `json_form`.
"""
