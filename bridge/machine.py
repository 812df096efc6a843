"""The cores and the memory that this process may use, inside a container too."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import tensorflow as tf

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def default_threads() -> int:
    """TensorFlow's intra-op setting, or else the cores that the process may use."""
    configured = tf.config.threading.get_intra_op_parallelism_threads() or os.getenv("TF_NUM_INTRAOP_THREADS", "")
    given = int(configured) if str(configured).isdecimal() else 0
    return given or max(math.ceil(min(len(os.sched_getaffinity(0)), cpu_quota())), 1)


@cache
def cpu_quota() -> float:
    """In cores. Infinite if there is none."""
    quotas = [*_numbers("", "cpu.max"), *_numbers("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min((quota / period for quota, period in quotas if quota > 0), default=math.inf)


@cache
def memory_bytes() -> int:
    limits = [*_numbers("", "memory.max"), *_numbers("memory", "memory.limit_in_bytes")]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *(limit for (limit,) in limits)])


def _numbers(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for the process's cgroup and each one above it. Version 2 names no controller."""
    with suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                group = Path(path.lstrip("/"))
                for folder in (CGROUPS / controller / each for each in (group, *group.parents)):
                    with suppress(OSError, ValueError):  # A group may be hidden, and "max" means no limit.
                        yield [int(word) for name in files for word in (folder / name).read_text().split()]
