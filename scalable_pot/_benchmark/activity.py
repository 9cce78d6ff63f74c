from scalable_pot._benchmark.measure import Activity, Round, Span, covered  # noqa: F401
