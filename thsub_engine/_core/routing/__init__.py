"""Sends each row to the queries whose `where` it meets.

`router` is the one module. Read `store/conditions.pxd` first for the tests.
The method is in docs/internals/routing.md.
"""
