"""Runs rows of bindings that share a plan, and traces a fault to its row."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import cast

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import evaluate as evaluate_expression
from flowsim.circuit.formula import finite
from flowsim.codes import Code
from flowsim.config.point import Objective
from flowsim.config.seed_digest import SeedDigest
from flowsim.errors import ConfigError, RunError
from flowsim.methods.runner import Bindings, Context
from flowsim.outputs.tables import ResultBudget
from flowsim.planner.experiment import PlannedPoint
from flowsim.runtime.arrays import ResultRows
from flowsim.runtime.evaluator import Evaluator
from flowsim.runtime.point_runner import make_room_for_text, numbers_of, result_of
from flowsim.runtime.refining import TimeShare
from flowsim.runtime.resources import Resources

_NUMBERS_AT_ONCE = 1 << 17


@dataclass
class BoundRows:
    """Bindings that share a plan."""

    resources: Resources
    planned: PlannedPoint
    bindings: Bindings
    numbers: Sequence[int]
    """Of its rows, among all."""
    collection: ResultRows
    clock: Callable[[float], None]
    share: TimeShare
    seed: int | None = None
    """In place of the point's."""
    done: int = 0

    def _stream(self, row: int) -> tuple[int, str]:
        """Also refuses a row at which an angle has no value."""
        values, point = self.bindings.row(row), self.planned.point
        try:
            return point.seed if self.seed is None else self.seed, cast(SeedDigest, point.digest).digest(
                lambda angle: finite(evaluate_expression(angle, values))
            )
        except (ArithmeticError, ValueError, ConfigError) as error:
            raise self._no_value(row, "an angle", error) from None

    def _no_value(self, row: int, what: str, error: Exception) -> ConfigError:
        cause = error.diagnostics[0].message if isinstance(error, ConfigError) else error
        message = f"in row {self.numbers[row]} of the bindings, {what} has no value: {cause}"
        return ConfigError.of(Code.EXPRESSION, message, self.planned.point.place, "leave that row out")

    @contextmanager
    def _evaluator(self) -> Iterator[tuple[Evaluator, ResultBudget]]:
        """A fault is traced to the first row that has one."""
        point, sizing = self.planned.point, self.planned.sizing
        budget = ResultBudget(sizing.results_room)
        context = Context(
            self._stream, self.collection.folder, lambda row: str(self.numbers[row]), self.clock, budget
        )
        try:
            with self.resources.opened(sizing) as runners, np.errstate(invalid="ignore"):
                yield Evaluator(point, sizing, runners, context, self.bindings.rows, self.share), budget
        except (ArithmeticError, ValueError, RunError) as fault:
            for row in range(self.done, self.done + 1 if isinstance(fault, RunError) else self.bindings.rows):
                self._stream(row)
                try:
                    for formula in (one for request in point.outputs.values() for one in request.formulas):
                        finite(evaluate_expression(formula, self.bindings.row(row)))
                except (ArithmeticError, ValueError, ConfigError) as error:
                    raise self._no_value(row, "a coefficient", error) from None
            if not isinstance(fault, RunError):
                raise
            where = f"row {self.numbers[self.done]}"
            raise RunError(
                *(replace(one, message=f"{where}: {one.message}") for one in fault.diagnostics)
            ) from None

    def run(self) -> None:
        sizing, count = self.planned.sizing, self.bindings.rows
        with self._evaluator() as (evaluator, budget):
            step = max(_NUMBERS_AT_ONCE // numbers_of(self.planned.point), 1)
            # Rows that overflow are left to the loop below, which finds the first.
            with suppress(OverflowError):
                while evaluator.has_columns and self.done < count:
                    rows = range(self.done, min(self.done + step, count))
                    values = evaluator.columns(self.bindings.taken(rows))
                    self.collection.add_columns(self.numbers[rows.start : rows.stop], values, sizing)
                    self.done = rows.stop
            if self.done == count:
                return
            self.bindings, self.numbers = (
                self.bindings.taken(range(self.done, count)),
                self.numbers[self.done :],
            )
            self.done = 0
            for answers in evaluator.answers(self.bindings):
                is_last = self.done + 1 == self.bindings.rows
                make_room_for_text(answers, sizing, budget, self.resources.close if is_last else lambda: None)
                outputs, index = (
                    evaluator.outputs(answers, self.bindings.row(self.done)),
                    self.numbers[self.done],
                )
                self.collection.add(
                    result_of(
                        self.planned.plan,
                        index=index,
                        outputs=outputs,
                        truncation=evaluator.truncation,
                        ground_state=evaluator.ground_state,
                    )
                )
                self.done += 1

    def differentiate(self, name: str) -> dict[str, NDArray[np.float64]]:
        """Keeps the output's gradient. Gives its values too, if they are sure to be exact."""
        objective = cast(Objective, self.planned.point.objective)
        self.collection.hold(3 * 8 * self.bindings.rows * len(objective.symbols))
        try:
            with self._evaluator() as (evaluator, _):
                found, is_exact = (
                    evaluator.gradient(name, self.bindings, objective.symbols),
                    evaluator.has_columns,
                )
                if not (np.isfinite(found.derivatives).all() and np.isfinite(found.values).all()):
                    raise OverflowError("it is not finite")
        except (ArithmeticError, ValueError) as error:
            message = f"in some row of the bindings, the gradient of `{name}` has no value: {error}"
            help = "leave out the rows at which an expression has no derivative, as `sqrt(x)` at 0"
            raise ConfigError.of(Code.EXPRESSION, message, self.planned.point.place, help) from None
        ends = accumulate(1 if isinstance(own, str) else len(own) for own in objective.over.values())
        parts = zip(objective.over.items(), np.split(found.derivatives, list(ends), axis=1), strict=False)
        self.collection.gradients[name] = {
            key: part[:, 0] if isinstance(own, str) else part for (key, own), part in parts
        }
        return {name: found.values[:, 0]} if is_exact else {}
