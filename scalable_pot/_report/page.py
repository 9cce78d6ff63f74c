"""Puts the words, figures and tables together. The template escapes all of them."""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import fsspec
import jinja2
import numpy as np

from scalable_pot._errors import InputError
from scalable_pot._report import words

if TYPE_CHECKING:
    from scalable_pot._results.result import Result
    from scalable_pot._results.sample import Sample

_LISTED_COLUMNS = 12
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("scalable_pot._report", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_report(result: Result, path: str | os.PathLike[str]) -> None:
    """Write one HTML page that shows whether to trust a result. It loads nothing else.

    The figures need Matplotlib, which is the `plot` extra. Without it they are left out.

    Examples
    --------
    >>> write_report(open_result("run.zarr"), "report.html")  # doctest: +SKIP
    """
    # Never overwrite a data file, whether it is named or a link leads to it.
    for name in os.fspath(path), os.path.realpath(os.fspath(path).removeprefix("file://")):
        if not name.lower().endswith((".html", ".htm")):
            raise InputError(f"the report's name must end in .html, not {name!r}")
    page = _TEMPLATES.get_template("page.html").render(_contents(result))
    try:
        system, name = fsspec.url_to_fs(os.fspath(path))
        system.pipe_file(name, page.encode(errors="replace"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot write {path}: {error}") from error


def notebook_view(result: Result) -> str:
    return _TEMPLATES.get_template("view.html").render(_contents(result))


def _contents(result: Result) -> dict[str, Any]:
    from scalable_pot._report.geometry import misfits  # scikit-learn is slow to import

    summary, sample, quality = result._summary, result._sample, result.quality
    figures = []
    if find_spec("matplotlib"):
        from scalable_pot._report.figures import draw_figures

        figures = draw_figures(summary, sample, quality)
    return {
        "words": words,
        "summary": summary,
        "quality": quality,
        "figures": figures,
        "importances": _importances(result),
        "misfits": misfits(summary, sample),
        "positive_ids": result._positive_ids,
        "positives_checked": len(sample.positive_rows),
        "border": _border(result, sample),
        "reading": result._layout.describe(),
    }


def _importances(result: Result) -> list[tuple[Any, float]]:
    if (importances := result.importances) is None:
        return []
    return list(importances[importances > 0].nlargest(_LISTED_COLUMNS).items())


def _border(result: Result, sample: Sample) -> list[tuple[Any, float, int]]:
    rows, ids = sample.border_rows, result.ids
    names = rows if ids is None else np.asarray(ids[rows])
    return list(zip(names, sample.border_scores, sample.border_labels, strict=True))
