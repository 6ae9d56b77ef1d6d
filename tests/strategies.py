"""The smallest of `tests.inputs`, for Hypothesis to draw and shrink."""

from hypothesis import strategies as st

from tests.inputs import Inputs

inputs = st.randoms().map(Inputs)
queries = inputs.map(Inputs.query)
