"""Skylines, skybands and dominance counts of points that are all at hand."""
