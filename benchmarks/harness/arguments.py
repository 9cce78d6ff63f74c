"""The flags that every script takes."""

import argparse
from collections.abc import Sequence
from pathlib import Path


def arguments(description: str, sections: Sequence[str] = ()) -> argparse.ArgumentParser:
    """The flags of every benchmark. With `sections`, `--only` chooses among them."""

    def chosen(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(sections):
            raise argparse.ArgumentTypeError(f"no section is called {', '.join(sorted(unknown))}")
        return text.split(",")

    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--data", type=Path, help="the folder of public data sets")
    add("--out", type=Path, required=True, help="the folder for the results")
    add("--toy", action="store_true", help="tiny sizes that need no data folder")
    add("--cap", type=float, default=300, metavar="SECONDS", help="the time limit of one run")
    if sections:
        add("--only", type=chosen, default=list(sections), help=f"some of {','.join(sections)}")
    return parser
