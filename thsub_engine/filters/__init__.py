"""Evaluates costly Python predicates that many queries share.

Read `shared` (the public classes and the evaluation), then `order` (which predicate runs next) and `rows` (the input).
"""

from thsub_engine.filters.shared import Predicate, PredicateError, PredicateStats, SharedFilters

__all__ = ["Predicate", "PredicateError", "PredicateStats", "SharedFilters"]
