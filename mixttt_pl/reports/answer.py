"""The sentence that opens a report."""

from mixttt_pl.reports.classes import Fall, named
from mixttt_pl.reports.comparison import Compared, changes, mean_error
from mixttt_pl.reports.groups import Group
from mixttt_pl.reports.paired import FEWEST_IMAGES, Difference


def answer(groups: list[Group], compared: Compared, fallen: dict[str, list[Fall]]) -> str:
    """Harm to a class comes first, and then the method with the largest gain. `fallen` goes by group name."""
    errors = {group.name: error for group in groups if (error := mean_error(group))}
    if not errors:
        return _without_labels(groups)
    rivals = [(group, effect) for group, base, effect in compared if base is None]
    if not rivals:
        found = ", ".join(f"{error.value:.1f}% under {name}" for name, error in errors.items())
        return f"No prediction differs from the unadapted model's, and the error is {found}."
    best, effect = min(rivals, key=lambda rival: rival[1].mean)
    rank = f", the best of {len(rivals)} methods against no adaptation," if len(rivals) > 1 else ""
    return f"{_harm(best, fallen)}{best.name}{rank} {_effect(best, effect)}."


def _harm(best: Group, fallen: dict[str, list[Fall]]) -> str:
    """The falls of the method that the sentence recommends, or else of the first that has any."""
    harmful = sorted((name for name, falls in fallen.items() if falls), key=lambda name: name != best.name)
    if not harmful:
        return ""
    first, *others = harmful
    under = f" under {first}" if len(fallen) > 1 else ""
    also = f" (and under {', '.join(others)} too)" if others else ""
    return f"Recall clearly fell{under} {named(fallen[first], most=2)}{also}; overall, "


def _effect(group: Group, effect: Difference) -> str:
    before, after = mean_error(group, "source_error"), mean_error(group)
    assert before is not None and after is not None
    if effect.verdict == "no change":
        return f"left the error at {after.value:.1f}%"
    errors = f"from {before.value:.1f}% to {after.value:.1f}%"
    if effect.low is None or effect.high is None:
        return f"took the error {errors}, but under {FEWEST_IMAGES} pictures are too few to judge by"
    change = f"{effect.mean:+.1f} points, 95% interval {effect.low:+.1f} to {effect.high:+.1f}"
    verbs = {"helped": "lowered the error", "hurt": "raised the error"}
    return f"{verbs.get(effect.verdict, 'made no clear difference to the error, which went')} {errors} ({change})"


def _without_labels(groups: list[Group]) -> str:
    shares = {group.name: 100 * changed / compared for group in groups for changed, compared in [changes(group)]}
    if not any(shares.values()):
        return "These images have no labels, and adapting changed none of the predictions that were compared."
    changed = ", ".join(f"{share:.1f}% under {name}" for name, share in shares.items())
    return (
        f"Without labels it is not known whether the changed predictions ({changed}) are better: fill in a run's "
        "review.csv, and give it as --labels."
    )
