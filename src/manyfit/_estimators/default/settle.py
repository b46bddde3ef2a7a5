"""What is settled for one target before members are fitted: its loss, and what goes with that."""

from dataclasses import replace
from functools import partial

from manyfit._checks import preview
from manyfit._default.choose_loss import choose_loss
from manyfit._default.logarithms import find_logarithms
from manyfit._default.ranges import unknown_range
from manyfit._estimators.default.formula import on_design
from manyfit._estimators.default.prepare import Prepared
from manyfit._model.likelihoods.numeric import LogLink
from manyfit._table.features import TASK_MEAN


def with_loss(prepared: Prepared, is_open: bool, may_take_logs: bool) -> Prepared:
    """The loss is chosen if it `is_open`. A log link may then take features as logarithms."""
    study, roles, design = prepared.study, prepared.roles, None
    if may_take_logs and (is_open or isinstance(study.likelihood, LogLink)):
        # Times, and features that are measured from a task's mean, have no natural zero.
        split = {feature.column for feature in roles.features if feature.part == TASK_MEAN}
        is_amount = [not (f.is_time or f.part or f.column in split) for f in roles.features]
        design = find_logarithms(study, roles.design, is_amount)
    logged = study if design is None else on_design(study, design)
    if is_open:
        logged = choose_loss(study, logged, roles.exposure is not None)
    notes = prepared.notes
    if moved := int((logged.y != study.y).sum()):
        notes = [*notes, f"{moved:,} target(s) beyond the range of all others count as at its end."]
    if design is not None and isinstance(logged.likelihood, LogLink):
        roles = replace(roles, design=design)
        names = [
            roles.schema.name(j) for j in sorted(roles.features[k].column for k in design.logged)
        ]
        notes = [*notes, f"The linear part takes the logarithms of {preview(names, 10)}."]
        if roles.ranges is not None:
            for_new_tasks = partial(unknown_range, roles.ranges, design, logged.inputs)
            logged = replace(logged, for_new_tasks=for_new_tasks)
    return replace(prepared, study=logged, roles=roles, notes=notes)
