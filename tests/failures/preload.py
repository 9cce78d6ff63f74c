"""What the testbed's processes import before they are forked."""

from importlib import import_module

for _name in "_api.solve", "_api.export", "_cli.cluster":
    import_module(f"scalable_pot.{_name}")
