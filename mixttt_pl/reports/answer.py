"""The sentence that opens a report."""

from mixttt_pl.reports.classes import Fall, clearly_fell, named
from mixttt_pl.reports.comparison import Compared, changes, mean_error
from mixttt_pl.reports.groups import Group
from mixttt_pl.reports.paired import FEWEST_IMAGES, Difference
from mixttt_pl.tasks.task import Task


def answer(groups: list[Group], compared: Compared, fallen: dict[str, list[Fall]]) -> str:
    """Harm to a class comes first, and then the method with the largest gain. `fallen` goes by group name."""
    errors = {group.name: error for group in groups if (error := mean_error(group))}
    if not errors:
        return _without_labels(groups)
    rivals = [(group, effect) for group, base, effect in compared if base is None]
    if not rivals:
        task = groups[0].task
        found = ", ".join(f"{task.as_error(error.value):.1f}% under {name}" for name, error in errors.items())
        return f"No prediction differs from the unadapted model's, and {_subject(task)} is {found}."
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
    return f"{clearly_fell(best.task)}{under} {named(fallen[first], most=2)}{also}; overall, "


def _effect(group: Group, effect: Difference) -> str:
    task, subject = group.task, _subject(group.task)
    errors = mean_error(group, "source_error"), mean_error(group)
    before, after = (task.as_error(error.value) for error in errors if error)
    if effect.verdict == "no change":
        return f"left {subject} at {after:.1f}%"
    scores, (mean, low, high) = f"from {before:.1f}% to {after:.1f}%", effect.in_score(task)
    if low is None or high is None:
        return f"took {subject} {scores}, but under {FEWEST_IMAGES} pictures are too few to judge by"
    verb = f"made no clear difference to {subject}, which went"
    if effect.verdict in ("helped", "hurt"):
        verb = f"{'raised' if low > 0 else 'lowered'} {subject}"
    return f"{verb} {scores} ({mean:+.1f} points, 95% interval {low:+.1f} to {high:+.1f})"


def _subject(task: Task) -> str:
    return f"the {task.score_titles[task.main_score]}"


def _without_labels(groups: list[Group]) -> str:
    shares = {
        group.name: 100 * changed / max(compared, 1) for group in groups for changed, compared in [changes(group)]
    }
    if not any(shares.values()):
        return "These images have no labels, and adapting changed none of the predictions that were compared."
    changed = ", ".join(f"{share:.1f}% under {name}" for name, share in shares.items())
    cure = "fill in a run's review.csv, and give it as --labels"
    if not groups[0].task.one_label:
        cure = "label a few dozen pictures, and run `mixttt test` on them"
    return f"Without labels it is not known whether the changed predictions ({changed}) are better: {cure}."
