"""Turns queries into the core's derived columns, routes and operators.

Read `plans` first: it has one function for each kind of query, and a new kind gets one more. `planner` carries plans
out and shares them, `columns` derives what they read, and `terms` chooses the conditions to index. `schema_checker`
decides whether a query fits the stream's columns.
"""
