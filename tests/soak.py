"""The state machine, for a million random calls: python -m tests.soak [CALLS] [SEED]"""

import sys

from hypothesis import HealthCheck, seed, settings
from hypothesis.stateful import invariant, run_state_machine_as_test

from tests.machine import EngineMachine

ROUND = settings(
    max_examples=200, stateful_step_count=60, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


class CountingMachine(EngineMachine):
    calls = 0

    @invariant()
    def count(self):
        CountingMachine.calls += 1


def soak(calls=1_000_000, first_seed=0):
    next_seed = first_seed
    while CountingMachine.calls < calls:
        run_state_machine_as_test(seed(next_seed)(lambda: CountingMachine()), settings=ROUND)
        print(f"seed {next_seed}: {CountingMachine.calls:,} calls agree with the model", flush=True)
        next_seed += 1


if __name__ == "__main__":
    soak(*map(int, sys.argv[1:]))
