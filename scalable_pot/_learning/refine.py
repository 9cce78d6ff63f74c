"""The learned second stage: train on a bounded sample, then score every block on the workers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from scalable_pot._data.rows import Rows
from scalable_pot._data.scaling import Scaling
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.checkpoint import digest
from scalable_pot._execute.runner import Runner
from scalable_pot._learning.importances import importances
from scalable_pot._learning.quality import HeldOut
from scalable_pot._learning.refiner import Refiner, TrainingSet, sample_size
from scalable_pot._solvers.labels import Cut
from scalable_pot._solvers.problem import Features
from scalable_pot._types import Array, Floats, Ints


@dataclass(frozen=True)
class RefinedScorer:
    """Is stored as what it was trained on, so that opening a store runs nothing from it."""

    training: TrainingSet
    prior: float
    seed: int
    refiner: Refiner

    @classmethod
    def fit(cls, prior: float, seed: int, **arrays: Array) -> Self:
        training = TrainingSet(**arrays)
        return cls(training, prior, seed, Refiner.fit(training, prior, seed))

    def __call__(self, rows: Floats) -> Floats:
        return self.refiner.score(rows)

    def _asdict(self) -> dict[str, Any]:
        return {"prior": self.prior, "seed": self.seed, **self.training._asdict()}


class Refinement(NamedTuple):
    scores: Blocks[Floats]  # of all rows
    scorer: RefinedScorer  # for new rows
    held_out: HeldOut  # from which quality and probabilities follow
    importances: Floats


def load_scorer(**fields: Any) -> RefinedScorer:
    """Rebuild a scorer from the fields of its `_asdict`, as this or an earlier release wrote it."""
    return RefinedScorer.fit(**fields)


def refine_scores(
    rows: Rows,
    features: Features,
    scores: Blocks[Floats],
    cut: Cut,
    share: float,
    runner: Runner,
    groups: Ints | None = None,
) -> Refinement:
    """New scores for all rows, from the transport's scores and their cut at the top `share`."""
    refined, scorer = refine(rows, features, scores, cut, share, runner)
    fitted, sample = scorer.refiner, scorer.training.features
    weights = np.full(len(sample), len(rows) / len(sample))
    held_out = HeldOut(fitted.held_out_scores, weights, fitted.positives_scores)
    rng = np.random.default_rng(rows.seed)
    best = np.argsort(-held_out.unlabeled)[: max(round(share * len(sample)), 1)]
    pairs = sample[rng.choice(best, 1000)], sample[rng.choice(len(sample), 1000)]
    return Refinement(refined, scorer, held_out, importances(scorer, *pairs, groups, rng))


def refine(
    rows: Rows, features: Features, scores: Blocks[Floats], cut: Cut, prior: float, runner: Runner
) -> tuple[Blocks[Floats], RefinedScorer]:
    """New scores for all rows, from the transport's scores and its cut."""
    spans = Blocks.of(rows.spans)
    sample = rows.sample(sample_size(rows.width), runner)
    verdicts = scores.map(_verdicts, spans, Blocks.of(_by_block(sample.index, rows.spans)), cut)
    parts = runner.gather("Sampling", verdicts)
    with runner.progress.stage("Training"):
        scorer = RefinedScorer.fit(
            prior,
            rows.seed,
            rows=sample.index,
            features=features.scaling(sample.values),
            labels=np.concatenate([labels for labels, _ in parts]),
            scores=np.concatenate([scores for _, scores in parts]),
            positives=features.positives,
        )
    # A resumed run may fit another model, say after an upgrade, and must not mix the two.
    name = f"refined-{digest(scorer.refiner.held_out_scores)}"
    refined = rows.values.map(_score, spans, runner.share(scorer.refiner), features.scaling)
    return runner.keep("Refining", name, refined, _Scored).map(_Scored.unwrap), scorer


class _Scored(NamedTuple):
    scores: Floats

    def unwrap(self) -> Floats:
        return self.scores


def _by_block(index: Ints, spans: Sequence[range]) -> list[Ints]:
    return np.split(index, index.searchsorted([span.start for span in spans[1:]]))


def _verdicts(scores: Floats, span: range, index: Ints, cut: Cut) -> tuple[Ints, Floats]:
    return cut.labels(scores, span)[index - span.start], scores[index - span.start]


def _score(values: Array, span: range, refiner: Refiner, scaling: Scaling) -> _Scored:
    return _Scored(refiner.score(scaling(values), np.arange(span.start, span.stop)))
