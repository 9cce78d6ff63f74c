"""What a command prints on stdout when it has finished."""

import json
import textwrap
import time
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from scalable_pot import Result
    from scalable_pot._results.export import Exported

_DESCRIBED = (
    *("rows", "positives", "labelled", "method", "prior", "prior_interval", "prior_caveat"),
    *("cost", "lower_bound", "gap", "dropped_columns"),
)
_IN_THE_VERDICT = "verdict", "quality", "prior_caveat", "reviewed", "dropped_columns", "drift"
_PER_GROUP = (
    "The quality of each group's best rows is not estimated, since a score may mean more in one "
    "group than in another."
)
_WIDTH = 88
_CAPTIONS = {
    "prior_interval": "prior's interval",
    "positives": "known positives",
    "labelled": "labelled positive",
    "lower_bound": "lower bound",
    "share": "share labelled",
    "run_share": "share in the run",
    "out": "stored in",
    "export": "exported to",
}


def describe(
    result: "Result", exported: "Exported | None" = None, per: str | None = None
) -> dict[str, Any]:
    summary, reviewed = result._summary, None
    if "reviewed" in summary.inputs:
        reviewed = {**summary.verdicts.to_json(), "unknown": summary.unknown_ids}
    return {
        **judge(result, exported, per),
        **{name: getattr(summary, name) for name in _DESCRIBED},
        "coverage": result.coverage,
        "reviewed": reviewed,
    }


def judge(result: "Result", exported: "Exported | None", per: str | None) -> dict[str, Any]:
    """The quality of the list that the user holds, which is an export of the best rows, if any."""
    from scalable_pot._report import words

    summary = result._summary
    if per is not None and summary.refine:
        return {
            "quality": None,
            "verdict": " ".join([_PER_GROUP, *words.reviewed(summary.verdicts)]),
        }
    quality = result._quality_of(exported)
    sentences = words.verdict(summary, quality)
    if quality is result.quality:
        sentences += words.uneven(summary, result.coverage)
    elif quality and exported:
        sentences.append(f"The estimates are for the {exported.rows:,} exported rows.")
    if summary.prior_is_estimated:
        sentences.append(words.prior(summary))
    return {"quality": quality and quality.to_json(), "verdict": " ".join(sentences)}


def print_summary(summary: dict[str, Any], as_json: bool, started: float) -> None:
    summary = {**summary, "seconds": round(time.monotonic() - started, 1)}
    if as_json:
        click.echo(json.dumps(summary, allow_nan=False))
        return
    if "verdict" in summary:
        click.echo(textwrap.fill(summary["verdict"], _WIDTH, break_on_hyphens=False) + "\n")
    captions = _CAPTIONS | ({"prior": "prior, at most"} if summary.get("prior_interval") else {})
    shown = {
        captions.get(key, key): value
        for key, value in summary.items()
        if value is not None and key not in _IN_THE_VERDICT
    }
    width = max(map(len, shown))
    for key, value in shown.items():
        click.echo(f"{key:<{width}}  {_in_words(value)}")


def _in_words(value: object) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, list | tuple):
        return " to ".join(map(_in_words, value))
    return str(value)
