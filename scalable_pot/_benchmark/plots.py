from scalable_pot._benchmark.scaling import plot_scaling  # noqa: F401
