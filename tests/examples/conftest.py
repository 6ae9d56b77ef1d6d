import json
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

ROOT = Path(__file__).parents[2]


class Service:
    """The saved-search example in a process of its own. It keeps its port and its folder across restarts."""

    def __init__(self, state):
        self.state, self.port, self.process = state, 0, None

    def start(self, *options):
        command = [sys.executable, "-m", "examples.saved_search", "--state", self.state, "--port", str(self.port)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([*command, *options], cwd=ROOT, **pipes)
        self.url = self.process.stdout.readline().strip()
        assert self.url.startswith("http://127.0.0.1:"), self.process.communicate()[1]
        self.port = httpx.URL(self.url).port
        self.client = httpx.Client(base_url=self.url, timeout=60, trust_env=False)

    def stop(self, how=signal.SIGKILL):
        """Returns what it wrote to standard error."""
        self.process.send_signal(how)
        errors = self.process.communicate(timeout=60)[1]
        self.client.close()
        return errors

    def post(self, *listings, **query):
        """Returns what was rejected."""
        return self.client.post("listings", json=listings, params=query).raise_for_status().json()["rejected"]

    def notification(self, search):
        messages = map(json.loads, self.process.stdout)
        return next(message for message in messages if message["search"] == search)


def listing(id, price, north=0.0, **more):
    """A listing so many kilometres north of the middle of Oslo."""
    return {"id": id, "title": id, "price": price, "rating": 4, "lat": 59.91 + north / 111.195, "lon": 10.75} | more


@pytest.fixture
def service(tmp_path):
    service = Service(tmp_path / "state")
    yield service
    if service.process and service.process.returncode is None:
        assert service.stop() == ""
