from scalable_pot._benchmark.resources import floor_seconds  # noqa: F401
