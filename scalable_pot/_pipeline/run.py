"""A run, from the user's inputs to a result."""

from scalable_pot._job import Job
from scalable_pot._pipeline.prepare import Inputs, prepare
from scalable_pot._pipeline.score import score_by_learning, score_by_transport
from scalable_pot._pipeline.select import select_best, select_cover
from scalable_pot._pipeline.settings import Settings
from scalable_pot._pipeline.target import choose_target
from scalable_pot._pipeline.write import write_result
from scalable_pot._results.contents import StoredContents
from scalable_pot._results.export import RowTable
from scalable_pot._results.result import TRANSPORT, Result


def run(inputs: Inputs, settings: Settings, job: Job) -> Result:
    """Prepare, score, select, write."""
    runner = job.runner

    # Prepare: read the inputs into checked blocks, and settle how many rows get label 1.
    data = prepare(inputs, settings, job)
    if job.begin({**settings.identity, **data.identity}):  # `out` holds this very run already
        return Result(RowTable(StoredContents.open(job.out), origin=data.origin, inputs=job.inputs))
    target = choose_target(data, settings, runner)

    # Score every row by the transport, and select the best.
    ranking = score_by_transport(data, target, settings, runner)
    selections = {"": (selection := select_best(ranking, data, target, runner))}

    # To refine, learn from that selection to score better, and select again.
    if settings.refine:
        ranking = score_by_learning(selection.ranking, selection.cut, data, target, runner)
        if settings.cover:
            selections = {"": select_cover(ranking, data, target, settings, runner)}
        else:
            selections = {"": select_best(ranking, data, target, runner), TRANSPORT: selection}

    # Write each row's values, the model for new rows and the summary.
    return write_result(selections, data, target, settings, job)
