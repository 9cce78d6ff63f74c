"""Time, memory and traffic of each method as the data and the cluster grow.

With --scheduler, the workers must be able to import `benchmarks` and to see --workdir.
"""

from pathlib import Path

from benchmarks import harness
from benchmarks.scalability import scaling, targets
from benchmarks.scalability.bench import open_bench

METHODS = "exact", "minibatch", "sliced"
SECTIONS = {
    section.__name__: section
    for section in (
        *(targets.floor, targets.wide, targets.ties, targets.store, targets.refine, targets.gromov),
        *(scaling.curves, scaling.strong, scaling.weak, scaling.eight, scaling.projection),
        targets.hundred,
    )
}


def main(argv=None) -> None:
    parser = harness.arguments(__doc__, list(SECTIONS))
    add = parser.add_argument
    add("--methods", nargs="+", choices=METHODS, default=METHODS)
    add("--long", action="store_true", help="more and larger points on the curves")
    add("--workdir", type=Path, help="where the stores go meanwhile: by default, under --out")
    add("--fresh", action="store_true", help="repeat runs that --out has from this same code")
    settings = parser.parse_args(argv)
    if "ties" in settings.only and not (settings.data or settings.toy):
        parser.error("the section ties needs --data")
    with open_bench(settings) as bench:
        for name in settings.only:
            SECTIONS[name](bench)
