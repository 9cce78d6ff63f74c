"""What decides a PU run's answer, apart from the data."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from scalable_pot._checks import check_count, check_number
from scalable_pot._errors import InputError
from scalable_pot._solvers.registry import METHODS, Options, choose_method


@dataclass(frozen=True)
class Settings:
    method: str
    options: Options
    prior: float | str | None  # a share, "auto", or None beside a count alone
    count: int | None
    noise: float
    seed: int
    metric: str | None  # None where the costs are stored
    scale: str | None
    refine: bool
    cover: bool

    @staticmethod
    def checked(
        method: object,
        prior: object,
        noise: object,
        seed: object,
        *,
        count: object = None,
        metric: str | None = None,
        scale: str | None = None,
        refine: object = False,
        cover: object = False,
    ) -> "Settings":
        if prior is None and count is None:
            raise InputError(
                "give a prior (the share of the unlabeled rows that is positive), a count (how "
                "many rows to label), or both"
            )
        for name, value in ("refine", refine), ("cover", cover):
            if not isinstance(value, bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {value!r}")
        settings = Settings(
            *choose_method(method),
            prior=_checked_prior(prior),
            count=None if count is None else check_count("count", count),
            noise=check_number("noise", noise, 0, 1),
            seed=check_count("seed", seed, 0),
            metric=metric,
            scale=scale,
            refine=bool(refine or cover),
            cover=bool(cover),
        )
        if isinstance(settings.prior, float) and settings.count is None:
            settings.check_noise(settings.prior)
        settings._check_learning()
        return settings

    @property
    def identity(self) -> dict[str, Any]:
        """A finished store is recognised by this, so a new setting is absent unless it is used."""
        unused = {"count": None, "cover": False}.items()
        return {name: value for name, value in asdict(self).items() if (name, value) not in unused}

    def check_noise(self, mass: float) -> None:
        if mass + self.noise > 1 + 1e-12 or self.noise == 1:
            limit = f"1 - {'prior' if self.count is None else 'count / rows'} = {1 - mass:g}"
            raise InputError(f"noise must be at most {limit}, not {self.noise!r}")

    def _check_learning(self) -> None:
        if not (self.refine or self.prior == "auto"):
            return
        if self.cover and self.method != "exact":
            raise InputError(f"cover needs the exact method, not {self.method!r}")
        needs = ("refine" if self.refine else 'prior="auto"') + " learns from features that both "
        if self.metric is None:
            raise InputError(f"{needs}inputs share, and stored costs have none")
        if not METHODS[self.method].shares_features:
            raise InputError(f"{needs}inputs share, so it cannot go with method {self.method!r}")


def _checked_prior(prior: object) -> float | str | None:
    if prior is None or (isinstance(prior, str) and prior == "auto"):
        return prior
    return check_number("prior", prior, 0, 1, above=True)
