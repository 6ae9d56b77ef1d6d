import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from thsub_engine._core.util import tuning

# A job started in the background ignores Ctrl-C, and so would the processes that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("quick", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.register_profile("random", settings.get_profile("quick"), derandomize=False, database=None)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(params=[False, True], ids=["normal blocks", "tiny blocks"])
def any_blocks(request):
    """Runs a test twice: as shipped, and with every block size and cut-off shrunk."""
    tuning.shrink(request.param)
    yield
    tuning.shrink(False)
