"""The effect on a whole run's error, from the labels of a few pictures whose prediction changed, and its report."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mixttt_pl.data.classes import some
from mixttt_pl.data.images import UNLABELLED
from mixttt_pl.data.labels.single import read_labels
from mixttt_pl.evaluation.results import Run
from mixttt_pl.evaluation.review import REVIEW, REVIEWED, picture_name, review_order
from mixttt_pl.reports import intervals
from mixttt_pl.reports.classes import clear_falls
from mixttt_pl.reports.groups import Group
from mixttt_pl.reports.report import Report, compare
from mixttt_pl.reports.tables import Cell, Table
from mixttt_pl.storage.run_files import read_predictions
from mixttt_pl.tasks.task import UNCOMPARED

DRAWS = 10_000


@dataclass(frozen=True)
class Effect:
    """In points of error, so below zero is better."""

    images: int
    compared: int
    changed: int
    """Of the compared images."""
    fixed: int
    broken: int
    both_wrong: int
    skipped: int
    """Left without a label, though a picture drawn after them has one."""

    @property
    def labelled(self) -> int:
        return self.fixed + self.broken + self.both_wrong

    @property
    def mean(self) -> float:
        return 100 * self.changed / self.compared * (self.broken - self.fixed) / max(self.labelled, 1)

    def interval(self) -> tuple[float, float]:
        """At 95%. People skip the hard pictures, which are no random sample, so those count as either outcome."""
        low = -self._upper_limit(self.broken, self.fixed + self.skipped)
        return low + 0.0, self._upper_limit(self.fixed, self.broken + self.skipped)

    def _upper_limit(self, good: int, bad: int) -> float:
        """The 97.5% limit of bad minus good outcomes in the whole run, in percent of its images.

        The unseen images are drawn from Pólya's urn, which starts with what was seen and one more bad outcome. For two
        outcomes that is the exact hypergeometric limit, and in an endless run Clopper and Pearson's. It holds also
        where few predictions changed or all went one way, which a normal or bootstrap interval does not.
        """
        rng = np.random.default_rng(0)
        rate = rng.dirichlet([self.changed + 1, self.compared - self.changed], DRAWS)[:, 0].clip(0, 1)
        unseen = self.changed - self.labelled - self.skipped + rng.binomial(self.images - self.compared, rate)
        shares = rng.dirichlet([bad + 1, good, self.both_wrong], DRAWS).clip(0, 1)
        more_bad, more_good, _ = rng.multinomial(unseen, shares).T
        return 100 * float(np.quantile(bad - good + more_bad - more_good, 0.975, method="higher")) / self.images


def reviewed_rows(source_prediction: np.ndarray, prediction: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """The rows that count: in the order of the draw, up to the last that has a label.

    Any start of the draw is a random sample, so a person may stop early. Labels that go on beyond the review without a
    gap count too, so a table of all pictures gives the exact effect.
    """
    order = review_order(source_prediction, prediction, seed)
    known = labels[order] != UNLABELLED
    stop = len(np.trim_zeros(known[:REVIEWED], "b"))
    return order[: stop + known[stop:].cumprod().sum()]


def effect(source_prediction: np.ndarray, prediction: np.ndarray, labels: np.ndarray, seed: int) -> Effect:
    """From a run's columns, with -1 for the images that were not compared, or that have no label."""
    rows = reviewed_rows(source_prediction, prediction, labels, seed)
    compared = source_prediction != UNCOMPARED
    changed = int((compared & (source_prediction != prediction)).sum())
    fixed, broken = (int((answers[rows] == labels[rows]).sum()) for answers in (prediction, source_prediction))
    skipped = int((labels[rows] == UNLABELLED).sum())
    both_wrong = len(rows) - fixed - broken - skipped
    return Effect(len(labels), int(compared.sum()), changed, fixed, broken, both_wrong, skipped)


def reviewed_report(groups: list[Group], table: Path) -> Report:
    """The run's usual report, led by what the labels in `table` show."""
    runs = [run for group in groups for run in group.runs]
    if len(runs) > 1 or runs[0].results.command != "predict" or not runs[0].task.one_label:
        raise ValueError(
            f"--labels goes with one run of `mixttt predict` on a classifier: the one that wrote the {REVIEW}."
        )
    run, rows = runs[0], runs[0].rows.copy()
    names = np.array([picture_name(row) for row in read_predictions(run.folder)])
    rows["label"] = _read_review(table, run, names)
    columns = rows["source_prediction"], rows["prediction"], rows["label"], run.results.seed
    found, reviewed = effect(*columns), reviewed_rows(*columns)
    report = compare(groups, [])
    tables = {"effect": _effect_table(groups[0].name, found)}
    if len(reviewed):
        tables["reviewed"] = _pictures_table(names[reviewed], rows[reviewed], run.results.classes)
    if found.skipped:
        report.remarks.append(
            f"Rows left without a label: {found.skipped}. The interval allows that each was fixed or broken, so "
            "labelling them would narrow it."
        )
    harm = _harm(rows[reviewed], run.results.classes)
    answer = (f"{harm}; by" if harm else "By") + f" the review, {_answer(groups[0].name, found)}"
    return replace(report, answer=answer, tables=tables | report.tables)


def _read_review(table: Path, run: Run, names: np.ndarray) -> np.ndarray:
    """Each row's label, or -1."""
    drawn = review_order(run.rows["source_prediction"], run.rows["prediction"], run.results.seed)[:REVIEWED]
    if not len(drawn):
        table.stat()  # There was nothing to label, but a mistyped name is still an error.
        return np.full(len(names), UNLABELLED)
    pictures, picture_of = np.unique(names, return_inverse=True)
    own = run.folder / REVIEW
    try:
        labels, stray = read_labels(table, run.folder, pictures.tolist(), run.results.classes)
    except ValueError as error:
        advice = f"In {own}, type each picture's class beside its path, and leave it empty where you cannot tell."
        raise ValueError(f"{error} {advice}") from error
    others = np.setdiff1d(np.flatnonzero(labels != UNLABELLED), picture_of[drawn])
    # Labels of pictures that were chosen in some other way are no random sample of this run's changes.
    if (foreign := [*stray, *pictures[others].tolist()]) and (labels[picture_of[drawn]] == UNLABELLED).any():
        raise ValueError(
            f"{table} seems to be another run's. It lacks labels for pictures that this run drew, and has others: "
            f"{some(foreign)}. Fill in {own}."
        )
    return labels[picture_of]


def _harm(rows: np.ndarray, classes: list[str]) -> str:
    """The start of a sentence about the classes whose recall clearly fell, or nothing."""
    rows = rows[rows["label"] != UNLABELLED]
    fixed = np.bincount(rows["label"][rows["prediction"] == rows["label"]], minlength=len(classes))
    broken = np.bincount(rows["label"][rows["source_prediction"] == rows["label"]], minlength=len(classes))
    falls = [
        f"{classes[label]!r} ({broken[label]} of its labelled pictures were broken, and {fixed[label]} fixed)"
        for label in np.flatnonzero(clear_falls(fixed, broken))
    ]
    return f"Recall clearly fell for {' and '.join(falls)}" if falls else ""


def _answer(method: str, found: Effect) -> str:
    low, high = found.interval()
    if not found.changed and found.compared == found.images:
        return f"{method} changed none of the {found.images:,} predictions, so the error is the unadapted model's."
    if not found.changed:
        return (
            f"{method} changed none of {found.compared:,} predictions sampled from {found.images:,}, so it moved the "
            f"error by at most {high:.2f} points (95% interval)."
        )
    exact = low == high
    if exact and not high:
        return (
            f"{method} left the error on the run's {found.images:,} pictures as it was: it fixed as many as it broke."
        )
    basis = "exactly, since every change has a label"
    if not exact:
        basis = f"95% interval {low:+.1f} to {high:+.1f}, from {found.labelled} labelled"
    pictures = f"the run's {found.images:,} pictures"
    if low <= 0 <= high:
        moved = f"the error on {pictures} moved by about {found.mean:+.1f} points"
        return f"it is not clear whether {method} helped: {moved} ({basis})."
    verb = "lowered" if high < 0 else "raised"
    return f"{method} {verb} the error on {pictures} by {abs(found.mean):.1f} points ({basis})."


def _effect_table(method: str, found: Effect) -> Table:
    low, high = found.interval()
    counts = {"pictures": found.images, "compared": found.compared, "changed": found.changed}
    counts |= {"labelled": found.labelled, "fixed": found.fixed, "broken": found.broken, "both wrong": found.both_wrong}
    verdict = intervals.verdict(low, high, changed=bool(low or high))
    note = (
        "The difference from no adaptation over the whole run, in points of error; below zero is better. Only a "
        "changed prediction can move the error. The interval covers both samples: the pictures that were compared "
        "with the unadapted model, and the changed ones that were labelled. It takes the labels to be right."
    )
    header = ["method", "difference", "95% from", "to", "verdict", *counts]
    return Table("Effect on the error", header, [[method, found.mean, low, high, verdict, *counts.values()]], note, 2)


def _pictures_table(names: np.ndarray, rows: np.ndarray, classes: list[str]) -> Table:
    cells: list[list[Cell]] = []
    answers = rows[["label", "source_prediction", "prediction"]].tolist()
    for name, (label, before, after) in zip(names.tolist(), answers, strict=True):
        outcome = {before: "broken", after: "fixed", UNLABELLED: "no label"}.get(label, "both wrong")
        cells.append([name, outcome, "" if label == UNLABELLED else classes[label], classes[before], classes[after]])
    cells.sort(key=lambda row: row[1] != "broken")
    header = ["picture", "outcome", "label", "unadapted", "adapted"]
    return Table("The reviewed pictures", header, cells, "The broken ones come first.", limit=REVIEWED)
