"""Races against hand-tuned peers: python -m benchmarks.races --help"""
