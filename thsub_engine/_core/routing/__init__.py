"""Sends each row to the queries whose `where` it meets.

Read `router`, and then `spans`, which gives each span a router. Read `store/conditions.pxd` first for the tests.
The method is in docs/internals/routing.md.
"""
