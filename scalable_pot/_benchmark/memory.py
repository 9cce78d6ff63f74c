from scalable_pot._benchmark.resources import Peaks, peak_bytes, peak_memory  # noqa: F401
