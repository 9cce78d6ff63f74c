"""What the benchmarks share: arguments, reports, clusters, clean processes and the floor."""

from benchmarks.harness.cluster import cluster, peak_bytes, peak_memory
from benchmarks.harness.floor import floor_seconds
from benchmarks.harness.isolation import GaveOut, isolated, usable_cores
from benchmarks.harness.report import Report, arguments, verdict

__all__ = [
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
