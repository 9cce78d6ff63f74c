"""The `scalable-pot` command.

Commands import the library inside their bodies, so that `--help` and usage errors are instant.
"""

import click

from scalable_pot._cli.benchmark import benchmark
from scalable_pot._cli.label import costs, demo, label
from scalable_pot._cli.program import Commands
from scalable_pot._cli.stored import export, predict, report
from scalable_pot._version import __version__


@click.group(
    cls=Commands,
    commands=[demo, label, costs, predict, export, report, benchmark],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="scalable-pot", message="%(prog)s %(version)s")
def main() -> None:
    """Find the positives in a large unlabeled set, by partial optimal transport.

    Start with `scalable-pot demo`. Exit status 2 means bad input, and 1 a failed run.
    """
