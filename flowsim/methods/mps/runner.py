"""Runs an MPS at any cap up to the planned one."""

from dataclasses import replace
from typing import cast

from flowsim.circuit.expression import Values
from flowsim.methods.mps.engine import MpsEngine
from flowsim.methods.runner import Answers, Context, Task
from flowsim.methods.stateful.runner import StatefulRunner


class MpsRunner(StatefulRunner):
    def answer(self, task: Task, values: Values, row: int, context: Context) -> Answers:
        engine, options = cast(MpsEngine, self.engine), self.settings.options
        if (cap := context.size or options.max_bond) != options.max_bond:
            check, cutoff = options.check_bond and min(options.check_bond, 2 * cap), options.cutoff
            options = replace(
                options, max_bond=cap, check_bond=check, cutoff=cutoff and cutoff * context.shrunk**3
            )
        if options != engine.settings.options:
            self._starts.close()
            engine.settings = replace(self.settings, options=options)
        answers = super().answer(task, values, row, context)
        return replace(answers, reached=answers.truncation.max_bond if answers.truncation else None)
