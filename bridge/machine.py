"""The cores and the memory that this process may use, inside a container too."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import tensorflow as tf

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_FORKED_WITHOUT_EXEC = 0x40  # Among Linux's flags of a process.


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


@cache
def processor() -> list[str]:
    """Its name and its features, as Linux lists them."""
    lines = re.findall(r"^(?:model name|flags|Features|CPU part)\s*:.*", Path("/proc/cpuinfo").read_text(), re.M)
    return [os.uname().machine, *sorted(set(lines))]


def is_fork_without_threads_of(prefix: str) -> bool:
    """Whether this process was forked and runs its parent's program, and none of its threads' names begins so."""
    with suppress(OSError):  # A thread may end meanwhile.
        flags = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[6])
        names = (path.read_text() for path in Path("/proc/self/task").glob("*/comm"))
        return bool(flags & _FORKED_WITHOUT_EXEC) and not any(name.startswith(prefix) for name in names)
    return False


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
