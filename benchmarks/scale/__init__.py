"""Large runs on one machine, each beside the figure that it must reach."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks import harness
from benchmarks.scale import engine, projection, solvers
from benchmarks.scale.bench import open_bench

SECTIONS = {
    section.__name__: section
    for section in (
        *(solvers.exact, solvers.short, solvers.parquet, solvers.methods, solvers.refine),
        *(solvers.wide, solvers.widest, solvers.square, solvers.gromov),
        *(engine.blocks, engine.chunks, engine.sixteen, engine.cold),
        *(projection.projection, projection.billion),
    )
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = harness.arguments(__doc__, list(SECTIONS))
    add = parser.add_argument
    add("--rows", type=int, default=10**9, help="of the section billion")
    add("--positives", type=int, default=1_000, help="of the section billion")
    add("--workdir", type=Path, help="where the stores go meanwhile: by default, under --out")
    flags = parser.parse_args(argv)
    with open_bench(flags) as bench:
        for name in flags.only:
            SECTIONS[name](bench)
