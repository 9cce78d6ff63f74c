"""Import `new_keys` from `blocks`."""

from scalable_pot._execute.blocks import new_keys

__all__ = ["new_keys"]
