"""Each method beside its own kernels."""
