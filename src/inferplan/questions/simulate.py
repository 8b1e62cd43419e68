"""What happens under a load? With several routers, which does best?"""

from inferplan import settings
from inferplan.answers.compare import compare_routers
from inferplan.answers.simulate import simulate
from inferplan.deployment import ROUTERS
from inferplan.errors import DoesNotFit
from inferplan.notes import Note, setting
from inferplan.questions.question import DEPLOYMENT_GROUPS, WORKLOAD_GROUPS, Answer, Question, not_started
from inferplan.reports import simulate as reports

_ROUTER_HELP = "Repeat it, or say all, to compare routers."
SETTINGS = (
    *settings.pick("model"),
    *settings.in_groups(*DEPLOYMENT_GROUPS, without=["router"]),
    settings.SETTINGS["router"].but(repeats=True, help=_ROUTER_HELP),
    *settings.in_groups(*WORKLOAD_GROUPS, "start", "target"),
    settings.SETTINGS["margin"].but(
        group="start", default=0.0, help="Make every step this much slower, as a plan does."
    ),
)


def routers_of(question: Question) -> list[str]:
    words = question.values.get("router", ())
    return [name for word in words for name in (ROUTERS if word.lower() == "all" else word.split(","))]


def ask(question: Question) -> Answer:
    routers = routers_of(question)
    deployment = question.but(router=routers[0] if routers else None).deployment()
    slo, workload = question.slo(), question.workload()
    question.sources.admit(deployment, workload)
    try:
        if len(routers) > 1:
            comparison = compare_routers(
                deployment, workload, slo, routers, question.progress, **question.stated("steady", "margin")
            )
            run = comparison.simulations[comparison.best]
            answer = Answer(reports.routers(comparison), comparison, run.slo_met is not False)
        else:
            run = simulate(deployment, workload, slo, **question.stated("steady", "margin"))
            answer = Answer(reports.report(run), run, run.slo_met is not False)
    except DoesNotFit as error:
        # A remedy that left one replica would leave the routers nothing to do.
        return not_started(error, deployment, workload, {"replicas": deployment.replicas} if len(routers) > 1 else {})
    notes = question.length_notes()
    if not question.stated("rate", "users", "requests", "trace", "metrics"):
        load = f"{setting('users')}, {setting('rate')} or {setting('requests')}"
        notes.append(Note("one_user", f"One user; give {load} for a load."))
    return answer.noting(notes)
