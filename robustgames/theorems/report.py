"""The results of ``verify``, and their display in a terminal and in a notebook."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import nan
from textwrap import fill, shorten
from typing import Any

from robustgames.data.conversion import format_nearest_names
from robustgames.display import Printable, SummaryTable
from robustgames.extras import import_optional
from robustgames.theorems.engine.trial import Verdict

_LINE_WIDTH = 96
_EVIDENCE_WIDTH = 36


@dataclass(frozen=True, repr=False, eq=False)
class Counterexample(Printable):
    """An instance on which a claim fails. It prints as code that reproduces the failure.

    Attributes:
        game: What ``sides`` received, with ``np.random.default_rng(seed)``.
        seed: The seed of that generator.
        code: The program that it prints.
    """

    game: Any
    seed: int
    code: str

    @property
    def instance(self) -> Any:
        """The same object as ``game``, for a claim that is not about games."""
        return self.game

    def __repr__(self) -> str:
        return self.code

    def _build_summary_table(self) -> SummaryTable:
        return SummaryTable("Counterexample", notes=[self.code])


@dataclass(frozen=True, repr=False, eq=False)
class TightestTrial(Printable):
    """The evaluation in which a claim came nearest to failing.

    Attributes:
        lhs: The left side; for arrays, the entry with the least margin.
        rhs: The right side.
        margin: The relative amount by which the relation holds. It is at least −tol.
        instance: What ``sides`` received, with ``np.random.default_rng(seed)``.
        seed: The seed of that generator.
        code: A statement that rebuilds the instance.
    """

    lhs: float
    rhs: float
    margin: float
    instance: Any
    seed: int
    code: str

    def _build_summary_table(self) -> SummaryTable:
        facts = {"lhs": self.lhs, "rhs": self.rhs, "relative margin": self.margin}
        return SummaryTable("Tightest trial", facts, notes=[self.code])


@dataclass(frozen=True, repr=False, eq=False)
class Check(Printable):
    """The verdict on one claim.

    Attributes:
        name: The claim's name.
        verdict: "holds" if no trial refuted the claim, most were conclusive and no side was
            infinite, which is evidence and not a proof. Otherwise "refuted", "inconclusive" or
            "not applicable".
        lhs: The left side at the counterexample, at the tightest trial, or at an inconclusive one.
        rhs: The right side there.
        trials: The number of examples and random trials that met the claim's assumptions.
        inconclusive: The number of those that decided nothing.
        counterexample: None unless the claim was refuted.
        reason: The grounds for the verdict, in words.
        facts: Other numbers from the trial that gave ``lhs`` and ``rhs``.
        tightest_trial: None unless the claim holds.
        evaluations: The number of calls to ``sides``, including optimization and shrinking.
    """

    name: str
    verdict: Verdict
    lhs: float
    rhs: float
    trials: int
    inconclusive: int
    counterexample: Counterexample | None
    reason: str
    facts: Mapping[str, object]
    _evidence: str
    _claim: SummaryTable
    _sides: SummaryTable
    tightest_trial: TightestTrial | None = None
    evaluations: int = 0

    def to_dict(self) -> dict[str, Any]:
        """Return the check as one row of a table. ``margin`` is NaN unless the claim holds."""
        return {
            "claim": self.name,
            "verdict": self.verdict,
            "lhs": self.lhs,
            "rhs": self.rhs,
            "margin": self.tightest_trial.margin if self.tightest_trial else nan,
            "trials": self.trials,
            "inconclusive": self.inconclusive,
            "evaluations": self.evaluations,
            "reason": self.reason,
        }

    def _build_summary_table(self) -> SummaryTable:
        lines = [f"{label.capitalize()}: {text}" for label, text in self._claim.facts.items()]
        notes = [_wrap_text(self.reason), "\n".join(_wrap_text(line, "    ") for line in lines)]
        if self.tightest_trial and self.evaluations > 1:
            notes[0] += f"\nThe sides shown are the tightest of {self.evaluations:,} evaluations."
        notes += [self.counterexample.code] if self.counterexample else []
        sides = self._sides
        return SummaryTable(
            f"{self.name}: {self.verdict}", sides.facts, sides.header, sides.rows, notes
        )


@dataclass(frozen=True, repr=False, eq=False)
class Report(Printable, Mapping[str, Check]):
    """A mapping from the name of each claim to its ``Check``.

    Attributes:
        interrupted: Whether an interrupt ended the search early.
    """

    _title: str
    _checks: Mapping[str, Check]
    interrupted: bool = False

    def __getitem__(self, name: str) -> Check:
        if name not in self._checks:
            raise KeyError(f"The report has no claim {name!r}. {format_nearest_names(name, self)}")
        return self._checks[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._checks)

    def __len__(self) -> int:
        return len(self._checks)

    def to_frame(self) -> Any:
        """Return a pandas frame with one row for each claim, and the columns of ``Check.to_dict``.

        Raises:
            ImportError: If pandas is not installed.
        """
        return import_optional("pandas").DataFrame([check.to_dict() for check in self.values()])

    def _build_summary_table(self) -> SummaryTable:
        checks = self._checks.values()
        rows = [
            [
                check.name,
                check.verdict,
                *([check.lhs, check.rhs] if check._sides.facts else ["", ""]),
                shorten(check._evidence, _EVIDENCE_WIDTH, placeholder="…"),
            ]
            for check in checks
        ]
        counts = Counter(check.verdict for check in checks)
        totals = ", ".join(f"{verdict}: {count}" for verdict, count in counts.items())
        notes = [f"{totals.capitalize()}.\nFor a statement and its grounds, print report[name]."]
        notes += ["The search was interrupted, so these results are partial."] * self.interrupted
        names_by_reason = defaultdict(list)
        for check in checks:
            if check.verdict == "inconclusive":
                names_by_reason[check.reason].append(check.name)
        for reason, names in names_by_reason.items():
            notes.append(_wrap_text(f"{', '.join(names)}: {reason}", "    "))
        header = ["claim", "verdict", "lhs", "rhs", "evidence"]
        return SummaryTable(self._title, header=header, rows=rows, notes=notes)


def _wrap_text(text: str, indent: str = "") -> str:
    return fill(text, _LINE_WIDTH, subsequent_indent=indent, break_on_hyphens=False)
