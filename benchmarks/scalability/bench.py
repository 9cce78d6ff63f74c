"""Runs cases in clean processes, once each, and keeps their figures beside the report."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import scalable_pot
from benchmarks import harness
from benchmarks.harness.report import machine
from benchmarks.scalability.cases import Case, prepare
from benchmarks.scalability.measure import Figures, measure, on_new_cluster

_START_SECONDS = 30  # allowed on top of the cap, to start a cluster and warm it


@contextmanager
def open_bench(settings) -> Iterator["Bench"]:
    """With --toy, all cases share this process and one cluster."""
    workdir = (settings.workdir or settings.out).resolve()
    workdir.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(dir=workdir)))
        client = settings.toy and stack.enter_context(harness.cluster(2, settings.scheduler))
        yield Bench(settings, folder, client)


class Bench:
    def __init__(self, settings, folder: Path, toy_client) -> None:
        self.settings, self._folder, self._toy_client = settings, folder, toy_client
        self.report = harness.Report("scalability", settings.out)
        self._file = settings.out / "scalability-runs.json"
        self._setting = _digest(settings.scheduler)
        kept = json.loads(self._file.read_text()) if self._file.exists() else {}
        is_current = kept.get("setting") == self._setting and not settings.fresh
        runs = kept["runs"] if is_current else []
        self._runs = {Case(**run["case"]): Figures(**run["figures"]) for run in runs}

    def actual(self, case: Case) -> Case:
        if self.settings.toy:
            return case.toy()
        return replace(case, workers=0) if self.settings.scheduler else case

    def run(self, case: Case) -> Figures:
        case = self.actual(case)
        if case not in self._runs:
            self._runs[case] = self._measure(case)
            finished = [pair for pair in self._runs.items() if not pair[1].failure]
            runs = [{"case": asdict(one), "figures": asdict(its)} for one, its in finished]
            self._file.write_text(json.dumps({"setting": self._setting, "runs": runs}, indent=1))
        return self._runs[case]

    def row(self, case: Case) -> dict:
        """The columns that most tables share."""
        run, case = self.run(case), self.actual(case)
        return {
            **{name: getattr(case, name) for name in ("method", "n", "m", "d")},
            "workers": run.workers,
            "seconds": run.failure or run.seconds,
            "coordinator GB": run.coordinator_memory,
            "worker GB": run.worker_memory,
            "gap": run.gap,
        }

    def floor(self, case: Case) -> float:
        case = self.actual(case)
        shape = case.n, case.m, case.d
        if self.settings.scheduler:
            with harness.cluster(scheduler=self.settings.scheduler) as client:
                alone = client.submit(harness.floor_seconds, *shape, pure=False).result()
                return alone / sum(client.nthreads().values())
        return harness.floor_seconds(*shape, cores=case.workers)

    def _measure(self, case: Case) -> Figures:
        settings = self.settings
        try:
            problem = prepare(case, None if settings.toy else settings.data, self._folder)
            with TemporaryDirectory(dir=self._folder, ignore_cleanup_errors=True) as folder:
                if settings.toy:
                    return measure(case, problem, Path(folder), self._toy_client)
                arguments = case, problem, Path(folder), settings.scheduler
                seconds = settings.cap + _START_SECONDS
                return harness.isolated(on_new_cluster, *arguments, seconds=seconds)
        except (harness.GaveOut, OSError) as error:
            return Figures(case.workers, failure=str(error))


def _digest(scheduler: str | None) -> str:
    """Figures are reused only with the same package source, machine and cluster."""
    sources = sorted(Path(scalable_pot.__file__).parent.rglob("*.py"))
    text = json.dumps([machine(), scheduler, *(source.read_text("utf-8") for source in sources)])
    return hashlib.sha1(text.encode()).hexdigest()
