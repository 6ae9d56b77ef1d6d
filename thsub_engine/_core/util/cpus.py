"""Counts the processors that this process may use."""

import math
import os
from contextlib import suppress

# A control group's quota and its period: in one file in version 2, and in two in version 1.
QUOTA_FILES = {"": ["cpu.max"], "cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def usable_cpus(root: str = "/") -> int:
    """Return the number of processors that the process may run on, or its container's quota if that is less."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError):
        for line in _text(root, "proc/self/cgroup").splitlines():
            _, controllers, group = line.split(":", 2)
            for controller in QUOTA_FILES.keys() & controllers.split(","):
                count = min([count, *_quotas(os.path.join(root, "sys/fs/cgroup", controller), group, controller)])
    return count


def _quotas(mount: str, group: str, controller: str) -> list[int]:
    """Return the quotas of a control group and of those above it, in whole processors."""
    parts, quotas = group.strip("/").split("/"), []
    for depth in range(len(parts) + 1):
        with suppress(OSError, ValueError):  # a container sees few of these folders, and "max" is no quota
            words = " ".join(_text(mount, *parts[:depth], name) for name in QUOTA_FILES[controller]).split()
            quota, period = map(int, words)
            if quota > 0:
                quotas.append(math.ceil(quota / period))
    return quotas


def _text(*parts: str) -> str:
    with open(os.path.join(*parts), "rb") as file:
        return os.fsdecode(file.read())
