"""What happens under a load? With several routers, which does best?"""

from inferplan import settings
from inferplan.answers.routers import compare_routers
from inferplan.answers.simulate import simulate
from inferplan.deployment import ROUTERS, Deployment
from inferplan.errors import DoesNotFit
from inferplan.notes import Note, setting
from inferplan.questions.question import DEPLOYMENT_GROUPS, WORKLOAD_GROUPS, Answer, Question, not_started, refusal
from inferplan.reports import simulate as reports
from inferplan.simulator.autoscaler import Autoscaler

_ROUTER_HELP = "Repeat it, or say all, to compare routers."
SETTINGS = (
    *settings.pick("model"),
    *settings.in_groups(*DEPLOYMENT_GROUPS, without=["router"]),
    settings.SETTINGS["router"].but(repeats=True, help=_ROUTER_HELP),
    *settings.in_groups(*WORKLOAD_GROUPS, "start", "target"),
    *settings.in_groups("scaling", without=["autoscale"]),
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
    autoscaler = _autoscaler(question, deployment)
    if autoscaler and len(routers) > 1:
        raise refusal("target_rate", f"is for one run; give one {setting('router')}")
    question.sources.admit(deployment.replace(replicas=autoscaler.max_replicas) if autoscaler else deployment, workload)
    try:
        if len(routers) > 1:
            comparison = compare_routers(
                deployment, workload, slo, routers, question.progress, **question.stated("steady", "margin")
            )
            run = comparison.simulations[comparison.best]
            answer = Answer(reports.routers(comparison), comparison, run.slo_met is not False)
        else:
            run = simulate(deployment, workload, slo, autoscaler=autoscaler, **question.stated("steady", "margin"))
            answer = Answer(reports.report(run), run, run.slo_met is not False)
    except DoesNotFit as error:
        # A remedy that left one replica would leave the routers nothing to do.
        return not_started(error, deployment, workload, {"replicas": deployment.replicas} if len(routers) > 1 else {})
    notes = question.length_notes()
    if not question.stated("rate", "users", "requests", "trace", "metrics", "curve"):
        load = f"{setting('users')}, {setting('rate')} or {setting('requests')}"
        notes.append(Note("one_user", f"One user; give {load} for a load."))
    return answer.noting(notes)


def _autoscaler(question: Question, deployment: Deployment) -> Autoscaler | None:
    given = question.stated("target_rate", "min_replicas", "max_replicas", "cold_start_s")
    if given and "target_rate" not in given:
        raise refusal(next(iter(given)), f"is for an autoscaler; give {setting('target_rate')}")
    return Autoscaler(**{"min_replicas": 1, "max_replicas": deployment.replicas} | given) if given else None
