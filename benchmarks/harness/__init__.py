"""What the scripts share: the harness of `scalable-pot benchmark`, flags and clean processes."""

from benchmarks.harness.arguments import arguments
from benchmarks.harness.cluster import cluster
from benchmarks.harness.isolation import THREAD_CAPS, GaveOut, isolated, usable_cores
from scalable_pot._benchmark.report import Report, verdict
from scalable_pot._benchmark.resources import floor_seconds, peak_bytes, peak_memory

__all__ = [
    "THREAD_CAPS",
    "GaveOut",
    "Report",
    "arguments",
    "cluster",
    "floor_seconds",
    "isolated",
    "peak_bytes",
    "peak_memory",
    "usable_cores",
    "verdict",
]
