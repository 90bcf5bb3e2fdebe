"""The cores and memory that this process may use, within a container's or scheduler's limits."""

from pathlib import Path

import joblib
import psutil

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")


def get_core_count() -> int:
    """Return the number of cores, given the affinity mask and any CPU quota."""
    return joblib.cpu_count()


def get_memory_limit() -> int:
    """Return the smallest of the physical memory and the process's limits, in bytes."""
    limits = [psutil.virtual_memory().total]
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    for path in _find_cgroup_limit_files():
        text = path.read_text().strip()
        if text.isdigit():
            limits.append(int(text))
    return min(limit for limit in limits if limit > 0)


def _find_cgroup_limit_files() -> list[Path]:
    """List the memory limit files of the process's cgroups and ancestors, which psutil ignores."""
    if not _CGROUP_MEMBERSHIP.exists():
        return []
    paths = []
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for directory in (group, *group.parents):
            if not controllers:
                paths.append(_CGROUP_ROOT / directory / "memory.max")
            elif "memory" in controllers.split(","):
                paths.append(_CGROUP_ROOT / "memory" / directory / "memory.limit_in_bytes")
    return [path for path in paths if path.exists()]
