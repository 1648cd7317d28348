"""What a sweep would do, without doing it."""

from lmfmri.models.sources import Source
from lmfmri.report.terminal import print_table
from lmfmri.sweep.plan import Plan


def print_plan(plan: Plan) -> None:
    rows = [[name, _state(plan, source)] for name, source in plan.sources.items()]
    rows += [[job.settings.name, "to train"] for job in plan.jobs]
    print_table(f"Sweep {plan.sweep.name}", ["model", "state"], rows)


def _state(plan: Plan, source: Source) -> str:
    return "features stored" if plan.stimulus.is_stored(plan.store, source) else "to do"
