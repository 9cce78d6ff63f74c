"""An input, prepared once: its blocks, ids, encoding and scaling, and the table readers."""
