"""A run's summary in plain words."""

from collections.abc import Mapping
from typing import Any

Summary = Mapping[str, Any]

_ROUND_OFF = 1e-9
_NEGLIGIBLE = 1e-4


def certificate(summary: Summary) -> str:
    cost, gap = summary["cost"], summary["gap"]
    if gap is None:
        measure = "has a loss of" if summary["method"] == "gromov" else "costs"
        return (
            f"The transport plan is feasible and {measure} {cost:.6g}. This method gives no "
            "certificate, so a better plan may exist."
        )
    if gap <= _ROUND_OFF:
        verdict = "is optimal, up to round-off"
    elif gap <= _NEGLIGIBLE:
        verdict = f"is all but optimal, with a gap of {gap:.1e}"
    else:
        verdict = f"may be up to {100 * gap:.2g} % from the optimum"
    return (
        f"The transport plan {verdict}: it costs {cost:.6g}, and no plan can cost less than "
        f"{summary['lower_bound']:.6g}. That vouches for the plan, not for the labels being right."
    )


def prior(summary: Summary) -> str:
    share, interval = f"{100 * summary['prior']:.3g} %", summary["prior_interval"]
    if interval is None:
        source = f"The prior was given as {share}, and it alone decides how many rows get label 1."
    else:
        low, high = (f"{100 * end:.3g} %" for end in interval)
        source = f"The prior was estimated at {share}, with an interval from {low} to {high}."
    if summary["refine"]:
        return f"{source} Classifiers refined the transport's choice of rows."
    return source


def settings(summary: Summary) -> dict[str, str]:
    chosen = {
        "method": summary["method"],
        **summary["options"],
        "metric": summary["metric"] or "stored costs",
        **{name: summary[name] for name in ("scale", "noise", "refine", "seed", "version")},
    }
    return {name.replace("_", " "): _plain(value) for name, value in chosen.items()}


def _plain(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:g}" if isinstance(value, float) else str(value).replace("None", "none")
