"""The smallest of `tests.support.inputs`, for Hypothesis to draw and shrink."""

from hypothesis import strategies as st

from tests.support.inputs import Inputs

inputs = st.randoms().map(Inputs)
queries = inputs.map(Inputs.query)
