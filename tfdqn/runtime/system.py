"""Hardware and software information."""

import importlib.metadata
import json
import platform
import re
import subprocess
from pathlib import Path

from tfdqn import __version__
from tfdqn.runtime.host_state import preserve_environ

_SOURCE_ROOT = Path(__file__).resolve().parents[2]
_PACKAGES = ("tensorflow", "keras", "gymnasium", "ale-py", "numpy")


def count_usable_cores() -> int:
    """Returns the number of cores that the affinity mask and the container's CPU quota allow."""
    with preserve_environ():
        import joblib  # Slow to import, and not needed for --help.

    return int(joblib.cpu_count())


def resolve_thread_count(requested: int) -> int:
    """Returns the thread count for --threads=`requested`, where 0 means all usable cores."""
    return requested or count_usable_cores()


def count_context_switches() -> tuple[int, int]:
    """Returns the voluntary and involuntary switches of this thread; on macOS, of the process."""
    import resource  # Not on Windows.

    usage = resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF))
    return usage.ru_nvcsw, usage.ru_nivcsw


def has_avx2() -> bool:
    """Returns whether the CPU supports AVX2. Always false outside Linux."""
    return "avx2" in _read_cpu_field("flags").split()


def has_fast_bfloat16() -> bool:
    """Returns whether the CPU has bfloat16 instructions. Emulation is slower than float32."""
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(_read_cpu_field("flags").split())


def get_provenance() -> dict[str, str | None]:
    """Returns the versions, commit and CPU of this process."""
    return {
        "tfdqn": __version__,
        "commit": _get_commit(),
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in _PACKAGES},
        "cpu": _read_cpu_field("model name") or platform.processor(),
        "system": platform.platform(),
    }


def _read_cpu_field(name: str) -> str:
    path = Path("/proc/cpuinfo")
    match = path.exists() and re.search(rf"^{name}\s*: (.*)$", path.read_text(), re.MULTILINE)
    return match[1] if match else ""


def _get_commit() -> str | None:
    try:
        if (_SOURCE_ROOT / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.check_output(
                command, cwd=_SOURCE_ROOT, text=True, stderr=subprocess.DEVNULL
            ).strip()
        origin = importlib.metadata.distribution("tfdqn").read_text("direct_url.json")
    except OSError, subprocess.CalledProcessError, importlib.metadata.PackageNotFoundError:
        return None
    commit: str | None = json.loads(origin or "{}").get("vcs_info", {}).get("commit_id")
    return commit
