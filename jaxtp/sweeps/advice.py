"""Whether the sampled distances or the 1/n term say how wide is wide enough."""

from typing import TYPE_CHECKING, NamedTuple

from jaxtp._numerics.estimate import Estimate
from jaxtp.expansion.prediction import Prediction, agrees
from jaxtp.sweeps.report.columns import VERDICTS
from jaxtp.sweeps.store.identity import Scope

if TYPE_CHECKING:
    import pandas as pd


class Check(NamedTuple):
    """A sampled `marginal` times its width, and whether the predicted constant is near enough."""

    width: int
    constant: Estimate
    agrees: bool


class Advice(NamedTuple):
    """What is known of one setting.

    Attributes:
        rows: The sampled distances at each width.
        sampled: The 1/n term of the rows that were sampled.
        of_table: That of the whole table.
        scope: The rows that a command advises on. A sweep from Python has none.
    """

    rows: "pd.DataFrame"
    sampled: Prediction | None
    of_table: Prediction | None
    scope: Scope | None

    @property
    def is_part(self) -> bool:
        """Whether it is for a whole table, of which only a part was sampled."""
        return self.scope is not None and self.scope.digest is not None

    def checks(self) -> list[Check]:
        """One for each resolved width at which the term should hold."""
        term, rows = self.sampled, self.rows
        if term is None or term.reason is not None:
            return []
        checks = []
        for row in rows[rows.marginal_resolved & (rows.width >= term.min_width)].itertuples():
            sampled = Estimate(row.marginal * row.width, row.marginal_se * row.width)
            checks.append(Check(row.width, sampled, agrees(term.constants["marginal"], sampled)))
        return checks

    def term(self, distance: str, tolerance: float) -> Prediction | None:
        """The 1/n term that gives the answer, or `None` if the sampled distances do."""
        is_contradicted = not all(check.agrees for check in self.checks())
        if self.is_part:  # The sampled rows cannot speak for it.
            if is_contradicted:
                return Prediction({}, reason="Sampling on fewer rows contradicts it.")
            if self.of_table is None:
                return Prediction({}, reason="Run the sweep to its end, without --no-expansion.")
            return self.of_table
        term = self.sampled
        if term is None or distance not in term.constants or is_contradicted:
            return None
        width = term.constants[distance].value / tolerance
        if width <= term.min_width:
            return None
        if self.scope is not None:  # A command gives the advice of `jaxtp expand`.
            return term
        rows = self.rows[self.rows[VERDICTS[distance]]]
        is_beyond = (rows.width < width).all() and (rows[distance] > tolerance).all()
        return term if is_beyond else None
