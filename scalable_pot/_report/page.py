"""Puts the words, figures and tables of a report together. The template escapes all of them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

import jinja2
import numpy as np

from scalable_pot._errors import InputError
from scalable_pot._report import words
from scalable_pot._report.columns import Comparison, leading_columns, moved_columns
from scalable_pot._results.profile import Profile
from scalable_pot._results.result import Result, open_rows
from scalable_pot._stores.replacing import write_page
from scalable_pot._types import Ints

if TYPE_CHECKING:
    from scalable_pot._report.figures import Figure
    from scalable_pot._results.export import RowTable

_TITLE = "scalable-pot report"  # by which an earlier report is known
_LISTED = 10  # rows in a table
_FEWEST_PICKS = 10  # the columns of a shorter list would give single rows away
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("scalable_pot._report", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


class RowList(NamedTuple):
    """A table of single rows, which a page has only if they were asked for."""

    title: str
    header: Sequence[str]
    rows: Iterable[Sequence[object]]
    note: str


@dataclass(frozen=True, kw_only=True)
class Page:
    """What the template shows, from top to bottom."""

    heading: str
    inputs: dict[str, str]
    date: str | None
    cautions: list[str]
    headlines: list[words.Headline]
    remarks: list[str]
    moved: list[Comparison] = field(default_factory=list)
    leading: list[Comparison]
    tables: list[RowList]
    figures: list[Figure]
    making: list[str] = field(default_factory=list)  # sentences; only a run has these and the rest
    settings: dict[str, str] = field(default_factory=dict)
    reading: list[str] = field(default_factory=list)
    solver_figures: list[Figure] = field(default_factory=list)

    def render(self, *, whole: bool) -> str:
        """A whole document, or the one element that a notebook shows."""
        template = _TEMPLATES.get_template("page.html")
        return template.render(vars(self), title=_TITLE, whole=whole, can_draw=_can_draw())


def write_report(
    result: Result | str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    rows: bool = False,
    overwrite: bool = False,
) -> None:
    """Write one HTML page that describes a list, and how far to trust it. It loads nothing else.

    The plots need Matplotlib, which is the `plot` extra. Without it they are left out.

    Parameters
    ----------
    result
        A result, or the path of a result store or of a prediction store.
    path
        Where to write. The name must end in `.html`.
    rows
        Also show ids and single rows: the best rows with their reasons, those nearest the cut, and
        known positives that may be mislabelled. Without it the page names nobody.
    overwrite
        Replace a file that is not an earlier report. An input of the run is never replaced.

    Raises
    ------
    InputError
        If the store cannot be read, or `path` cannot or may not be written. A file that was there
        stays as it was.

    Examples
    --------
    >>> write_report(solve_pu([[0.1], [5.0], [0.9]], [[0.0], [1.0]], count=2), "report.html")
    """
    if not os.fspath(path).lower().endswith((".html", ".htm")):
        raise InputError(f"the report's name must end in .html, not {os.fspath(path)!r}")
    table = result._rows if isinstance(result, Result) else open_rows(result)
    is_prediction = not table.contents.has("mass")  # new rows are not transported
    page = _prediction_page(table, rows) if is_prediction else _result_page(Result(table), rows)
    html, mark = page.render(whole=True).encode(errors="replace"), f"<title>{_TITLE}".encode()
    write_page(path, html, mark=mark, inputs=table.inputs, overwrite=overwrite)


def notebook_view(result: Result) -> str:
    """Notebooks are passed around as pages are, so this names nobody either."""
    return _result_page(result, rows=False).render(whole=False)


def _result_page(result: Result, rows: bool) -> Page:
    from scalable_pot._report.geometry import suspects  # scikit-learn is slow to import

    summary, sample, quality = result._summary, result._sample, result.quality
    cautions = words.cautions(summary, quality)
    basis = words.assumptions(summary, quality) if quality else []
    (cautions if summary.prior_is_estimated else basis).append(words.prior(summary))
    basis += words.reviewed(summary.verdicts)[:1]  # their precision is a headline
    remarks = [" ".join(basis), *words.uneven(summary, result.coverage)]
    tables = []
    if rows:
        tables += [*_best_rows(result._rows, summary.labelled, summary.refine), _border(result)]
    if len(suspect := suspects(summary, sample)):
        remarks.append(words.mislabelled(summary, len(suspect), are_listed=rows))
        if rows:
            tables.append(_suspects(result, suspect))

    list_figures, solver_figures = [], []
    if _can_draw():
        from scalable_pot._report import figures

        list_figures = figures.list_figures(summary, sample, quality)
        solver_figures = figures.solver_figures(summary)
    return Page(
        heading=f"{summary.labelled:,} of {summary.rows:,} rows are labelled positive",
        inputs=summary.inputs,
        date=summary.date,
        cautions=cautions,
        headlines=words.headlines(summary, quality, result.coverage),
        remarks=remarks,
        leading=_leading(result._rows, summary.labelled, rows),
        tables=tables,
        figures=list_figures,
        making=words.making(summary),
        settings=words.settings(summary),
        reading=result._layout.describe(),
        solver_figures=solver_figures,
    )


def _prediction_page(table: RowTable, rows: bool) -> Page:
    """An older store has only its counts."""
    contents = table.contents
    summary, sample = contents.fields("summary/"), contents.fields("sample/")
    total, labelled, drift = summary["rows"], summary["labelled"], contents.fields("drift").get("")
    new, run = (Profile.from_fields(contents.fields(f"profile/{of}/")) for of in ("all", "run"))
    score_figures = []
    if _can_draw() and sample and summary["cut"] is not None:
        from scalable_pot._report import figures

        totals = total - labelled, labelled
        score_figures = figures.score_figures(
            sample["scores"], sample["labels"], summary["cut"], totals
        )
    is_refined = summary.get("refine", False)
    return Page(
        heading=f"{labelled:,} of {total:,} new rows are labelled positive",
        inputs=summary.get("inputs", {}),
        date=summary.get("date"),
        cautions=drift or [],
        headlines=words.shares(summary),
        remarks=[words.drift_verdict(bool(drift), was_compared=run is not None, rows=total)],
        moved=moved_columns(new, run),
        leading=_leading(table, labelled, rows),
        tables=_best_rows(table, labelled, is_refined) if rows else [],
        figures=score_figures,
    )


def _leading(table: RowTable, labelled: int, rows: bool) -> list[Comparison]:
    if labelled < (1 if rows else _FEWEST_PICKS):
        return []
    contents, path = table.contents, table.path
    picks, everyone = (
        Profile.from_fields(contents.fields(f"{path}profile/{of}/")) for of in ("list", "all")
    )
    stored = contents.fields(f"{path}importances/")
    shares, names = stored.get("values", np.zeros(0)), stored.get("columns")
    importances = {
        names[place] if names else f"column {place}": float(shares[place])
        for place in np.flatnonzero(shares)
    }
    return leading_columns(picks, everyone, importances)


def _best_rows(table: RowTable, labelled: int, has_reasons: bool) -> list[RowList]:
    if not (top := min(_LISTED, labelled)):
        return []
    note = "The reasons are the columns that most raised each row's score."
    try:
        best = table.best(top, extra=["reasons"] * has_reasons)
    except InputError as error:  # reasons are read from the input, which may have gone
        best, note = table.best(top), f"The reasons are left out: {error}."
    cells = best.drop_columns("label").to_pydict()
    cells["score"] = [f"{score:.4g}" for score in cells["score"]]
    rows = zip(*cells.values(), strict=True)
    return [RowList("The best rows", [*cells], rows, note * has_reasons)]


def _border(result: Result) -> RowList:
    sample, ids = result._sample, result.ids
    names = sample.border_rows if ids is None else np.asarray(ids[sample.border_rows])
    rows = zip(names, map("{:.5g}".format, sample.border_scores), sample.border_labels, strict=True)
    note = "The least certain labels of all. A slightly different cut would flip them."
    return RowList("Rows nearest the cut", [result._summary.id_name, "score", "label"], rows, note)


def _suspects(result: Result, places: Ints) -> RowList:
    ids, listed = result._positive_ids, places[:_LISTED]
    header = "place among the known positives, from 0" if ids is None else result._summary.id_name
    rows = zip(listed if ids is None else ids[listed])
    return RowList("Known positives that may be mislabelled", [header], rows, "Most suspect first.")


def _can_draw() -> bool:
    return find_spec("matplotlib") is not None
