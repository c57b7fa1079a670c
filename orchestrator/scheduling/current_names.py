"""Gives a submission today's names for its project and suites, so that a stale config keeps trends and baselines."""

from sqlalchemy.orm import Session

from orchestrator.planning.submission import Submission
from orchestrator.store.checkouts import project_name
from orchestrator.store.former_names import current_project, former_suites


def with_current_names(session: Session, submission: Submission) -> Submission:
    """Return the submission under the names that are stored, with a warning for each former name that it used."""
    given, warnings = submission.project, []
    project = project_name(session, given, submission.checkout)
    if given != project == current_project(session, given):
        warnings.append(f"project '{given}' is now called '{project}'; put `project: {project}` in the config")
    former = former_suites(session, project)
    names = {name: name for name in (*submission.suites, *submission.unselected_suites)}
    for old in [name for name in names if name in former]:
        if (new := former[old]) in names.values():
            warnings.append(
                f"the history of suite '{old}' went to '{new}', and the config has both, so '{old}' starts anew;"
                f" remove it from the config, or free its name with `phonerack suite delete {old}`"
            )
        else:
            names[old] = new
            warnings.append(f"suite '{old}' is now called '{new}', and ran under that name; rename it in the config")
    return submission.model_copy(
        update={
            "project": project,
            "suites": {names[name]: suite for name, suite in submission.suites.items()},
            "unselected_suites": [names[name] for name in submission.unselected_suites],
            "warnings": list(dict.fromkeys([*submission.warnings, *warnings])) if warnings else submission.warnings,
        }
    )
