"""Putting the page together."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files

import jinja2

from manyfit._app.files.sheet import count
from manyfit._app.files.writing import write_bytes
from manyfit._app.report.content import percent
from manyfit._app.report.drivers import drivers
from manyfit._app.report.facts import estimates, facts
from manyfit._app.report.forecasts import forecasts
from manyfit._app.report.held_out import kept_by_fit
from manyfit._app.report.refit import refit, with_zero_rows
from manyfit._app.report.standouts import standouts, task_effects, task_table
from manyfit._app.report.subject import Subject
from manyfit._app.report.targets import related
from manyfit._app.report.trust import trust
from manyfit._app.report.verdict import Verdict, by_task, verdict_on
from manyfit._progress import progress
from manyfit.plot._canvas import name_of


def write_report(
    path: str,
    subject: Subject,
    *,
    notes: Sequence[str] = (),
    warnings: Sequence[str] = (),
    description: Sequence[str] = (),
    verbose: bool = False,
) -> None:
    """Write one HTML page that needs no other file and no network. It appears whole or not at all.

    The `notes` say what was done to the data, the `warnings` what looked wrong in it, and the
    `description` what the model is.
    """
    with progress(verbose) as report:
        subject = with_zero_rows(subject)
        try:
            held = kept_by_fit(subject) or refit(subject, report)
        except ValueError as error:
            reason = f"The model could not be checked on held-out rows. {error}"
            held, verdict = None, Verdict("unclear", "No verdict.", [name_of(reason)])
        if held is not None:
            verdict = verdict_on(subject, held)
        report("Drawing the figures", 0.9)
        effects = task_effects(subject, held)
        sections = [
            by_task(subject, held),
            related(subject, held),
            estimates(subject),
            drivers(subject, held),
            standouts(subject, effects),
            trust(subject, held),
            forecasts(subject, held),
            facts(subject, notes, warnings, description),
        ]
        counts = [count(len(subject.sizes), "target")] * subject.model.is_wide
        if ids := subject.columns("task")[: len(subject.model.tasks.levels)]:
            counts += [
                f"{count(len(subject.model.tasks), 'task')} by {', '.join(map(name_of, ids))}"
            ]
        page = _render(
            target=name_of(subject.target)
            if len(subject.model.targets) <= 6
            else "Several targets",
            tasks=counts,
            noun=subject.noun,
            rows=count(subject.X.height, "row"),
            verdict=verdict,
            sections=[section for section in sections if section is not None],
            table=task_table(subject, held, effects),
        )
    write_bytes(page.encode(), path)


def _render(**content: object) -> str:
    folder = files(__package__)
    template, css, script = (
        (folder / f"page.{ending}").read_text("utf-8") for ending in ("html", "css", "js")
    )
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return environment.from_string(template).render(
        css=css, script=script, digest=digest, percent=percent, **content
    )
