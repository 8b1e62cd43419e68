"""How much does a deployment carry, and which settings would carry more on its GPUs?"""

from inferplan.answers.capacity import capacity
from inferplan.errors import DoesNotFit
from inferplan.notes import Note, setting
from inferplan.questions.question import DEPLOYMENT_GROUPS, WORKLOAD_GROUPS, Answer, Question, not_started
from inferplan.reports.capacity import report
from inferplan.settings import SETTINGS as TABLE
from inferplan.settings import in_groups, pick
from inferplan.workloads import SLO

SETTINGS = (
    *pick("model"),
    *in_groups(*DEPLOYMENT_GROUPS, *WORKLOAD_GROUPS),
    TABLE["tier"].but(unset="realtime"),
    *in_groups("target", without=["tier", "deadline_h"]),
    TABLE["margin"].but(group="target"),
)


def ask(question: Question) -> Answer:
    deployment, notes = question.deployment(), question.length_notes()
    if not question.stated("tier", "ttft_ms", "tok_s", "e2e_s"):
        question = question.but(tier="realtime")
        notes.append(
            Note("no_target", f"The realtime tier; give {setting('tier')}, or limits such as {setting('ttft_ms')}.")
        )
    if question.stated("think_s") and not question.stated("rate", "users"):
        question = question.but(users=1)  # which stands for no load
    workload = question.workload()
    question.sources.admit(deployment, workload)
    try:
        slo, margin = question.slo() or SLO(), question.stated("margin")
        result = capacity(deployment, workload, slo, progress=question.progress, **margin)
    except DoesNotFit as error:
        return not_started(error, deployment, workload)
    holds = result.current is not None and (result.current.headroom or 1) >= 1
    return Answer(report(result), result, holds).noting(notes)
