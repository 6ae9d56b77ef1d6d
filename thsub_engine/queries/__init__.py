"""Queries as immutable values. They know nothing of how they are answered, which `planning` decides.

Read `kinds` (the query classes) and `arguments` (their shared checks); then `conditions`, `order`, `groups`,
`distances`, `spans` and `durations` (what their arguments take); and `json_form`.
"""
