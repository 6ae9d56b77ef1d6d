"""Both laws, under random calls."""

import os

from hypothesis import settings

from tests.machine import EngineMachine

TestEngine = EngineMachine.TestCase
TestEngine.settings = settings(max_examples=int(os.environ.get("MACHINE_RUNS", 250)), stateful_step_count=30)
