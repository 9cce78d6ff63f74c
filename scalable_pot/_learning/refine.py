"""Refining a run: train on a bounded sample, then score every block on the workers."""

from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from scalable_pot._data.rows import Rows
from scalable_pot._data.scaling import Scaling
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.checkpoint import digest
from scalable_pot._execute.runner import Runner
from scalable_pot._learning.explain import importances
from scalable_pot._learning.quality import HeldOut
from scalable_pot._learning.refiner import Refiner, fit_refiner, implied_prior
from scalable_pot._learning.sampling import draw_sample
from scalable_pot._learning.storage import train_again, unflatten
from scalable_pot._learning.training import TrainingRows
from scalable_pot._solvers.labels import Cut
from scalable_pot._solvers.problem import Features
from scalable_pot._types import Array, Bools, Floats, Ints


class ReviewedRows(NamedTuple):
    """Rows that people have judged, which are no longer among the unlabeled ones."""

    values: Any  # unscaled, dense or CSR
    confirmed: Bools  # False for a rejected row
    ids: Array | None = None


class Refinement(NamedTuple):
    scores: Blocks[Floats]  # of all rows
    scorer: Refiner  # for new rows
    held_out: HeldOut  # from which quality and probabilities follow
    importances: Floats


def refine_scores(
    rows: Rows,
    features: Features,
    scores: Blocks[Floats],
    cut: Cut,
    share: float,
    runner: Runner,
    origins: Ints,
    *,
    prior: float | None = None,
    known_ids: Array | None = None,
    reviewed: ReviewedRows | None = None,
) -> Refinement:
    """New scores for all rows, given the transport's scores and their cut at the top `share`.

    `prior` is the share of the rows that is positive, if known. Else it follows from the
    verdicts, or the list's share stands in. `origins` gives the user's column behind each feature.
    """
    part, weights = draw_sample(rows, scores, cut, share, runner)
    sample = TrainingRows(features.scaling(part.values), weights, features.positives)
    ids = [
        (_ids_at(part.index, rows, runner), len(weights)),
        (known_ids, sample.positives.shape[0]),
    ]
    if reviewed is not None and len(confirmed := np.asarray(reviewed.confirmed, bool)):
        sample = sample._replace(reviewed=features.scaling(reviewed.values), confirmed=confirmed)
        ids.append((reviewed.ids, len(confirmed)))
    sample = sample._replace(ids=_joined_ids(ids))

    with runner.progress.stage("Training"):
        by_direction = features.metric == "cosine"
        if prior is None and sample.reviewed is not None:
            prior = implied_prior(sample, share, rows.seed, by_direction)
        refiner, held_out = fit_refiner(sample, prior or share, rows.seed, by_direction)
        shares = importances(
            refiner, sample.unlabeled, held_out.unlabeled, weights, share, origins, rows.seed
        )
    # The model flatters or slights the rows that it trained on, so they keep their held-out scores.
    seen = runner.share(_Seen(part.index, held_out.unlabeled))
    scored = rows.values.map(
        _score, Blocks.of(rows.spans), runner.share(refiner), seen, features.scaling
    )
    # A resumed run may fit another model, say after an upgrade, and must not mix the two.
    saved = runner.saved(scored, f"refined-{digest(held_out.unlabeled)}", _Refined)
    return Refinement(runner.run("Refining", saved).map(_Refined.unwrap), refiner, held_out, shares)


def load_scorer(**fields: Any) -> Refiner:
    """Rebuild a scorer from the fields that any release has stored."""
    if "features" in fields:
        return Refiner(by_direction=False, **train_again(**fields))
    return Refiner(**unflatten(fields))


def _ids_at(index: Ints, rows: Rows, runner: Runner) -> Array | None:
    if rows.ids is None:
        return None
    picked = rows.ids.map(_pick_ids, Blocks.of(rows.spans), runner.share(index))
    return np.concatenate(runner.gather("Sampling", picked))


def _pick_ids(ids: Array, span: range, index: Ints) -> Array:
    own = slice(*index.searchsorted([span.start, span.stop]))
    return ids[index[own] - span.start]


def _joined_ids(parts: list[tuple[Array | None, int]]) -> Array | None:
    """From each kind of row's ids and number. They are compared as text, whatever their types."""
    if all(ids is None for ids, _ in parts):
        return None
    listed = ([None] * count if ids is None else ids.tolist() for ids, count in parts)
    return np.array([None if id in (None, "") else str(id) for id in chain(*listed)], object)


class _Seen(NamedTuple):
    """The training rows, in order, and their held-out scores."""

    rows: Ints
    scores: Floats


class _Refined(NamedTuple):
    scores: Floats

    def unwrap(self) -> Floats:
        return self.scores


def _score(values: Array, span: range, refiner: Refiner, seen: _Seen, scaling: Scaling) -> _Refined:
    own = slice(*seen.rows.searchsorted([span.start, span.stop]))
    places, scores = seen.rows[own] - span.start, np.empty(len(span))
    scores[places] = seen.scores[own]
    if len(unseen := np.delete(np.arange(len(span)), places)):
        scores[unseen] = refiner(scaling(values[unseen]))
    return _Refined(scores)
