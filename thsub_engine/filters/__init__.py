"""Costly predicates that many queries share."""

from thsub_engine.filters.shared import Predicate, PredicateError, PredicateStats, SharedFilters

__all__ = ["Predicate", "PredicateError", "PredicateStats", "SharedFilters"]
