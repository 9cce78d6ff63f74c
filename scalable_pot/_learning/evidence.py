"""What held-out scores say about a list of any length."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from scalable_pot._learning.calibration import Calibration, calibrate
from scalable_pot._learning.quality import HeldOut, Quality
from scalable_pot._learning.verdicts import VerdictCounts
from scalable_pot._types import Floats


@dataclass(frozen=True)
class Evidence:
    held_out: HeldOut
    prior: float | None
    calibration: Calibration | None
    caveat: str | None

    @staticmethod
    def of(
        held_out: HeldOut,
        prior: float | None,
        skipped: int = 0,
        skipped_scores: Floats | None = None,
        left_out: Sequence[str] = (),
        importances: Mapping[str, float] | None = None,
    ) -> "Evidence":
        confirmed = int(held_out.confirmed.sum())
        counts = VerdictCounts(confirmed, len(held_out.reviewed) - confirmed, skipped)
        if prior is not None:
            prior = max(counts.remaining_prior(prior, round(held_out.weights.sum())), 1e-12)
        caveat = f"These columns give the known positives away: {', '.join(left_out)}."
        calibration = None if prior is None else calibrate(held_out, prior)
        return Evidence(held_out, prior, calibration, caveat if left_out else None)

    def quality(self, length: int, cut: float | None = None) -> Quality | None:
        scores, weights = self.held_out[:2]
        if cut is None:
            below = max(1 - length / weights.sum(), 0)
            cut = float(np.quantile(scores, below, weights=weights, method="inverted_cdf"))
        chances = self.calibration(scores) if self.calibration else None
        quality = self.held_out.quality(cut, length, self.prior, chances)
        return quality and replace(quality, caveat=self.caveat)

    def quality_of(self, scores: Floats, length: int | None = None) -> Quality | None:
        raise NotImplementedError

    def fields(self) -> dict[str, Any]:
        arrays = dict(zip(("unlabeled", "weights", "positives"), self.held_out, strict=False))
        curve = self.calibration and list(self.calibration)
        return {**arrays, "prior": self.prior, "calibration": curve, "caveat": self.caveat}

    @staticmethod
    def from_fields(fields: Mapping[str, Any]) -> "Evidence":
        held_out = HeldOut(fields["unlabeled"], fields["weights"], fields["positives"])
        curve = fields.get("calibration")
        calibration = Calibration(*curve) if curve else None
        return Evidence(held_out, fields.get("prior"), calibration, fields.get("caveat"))
