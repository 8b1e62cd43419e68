"""What would a cache reuse? With a deployment, does that pay?"""

from inferplan import settings
from inferplan.answers.cache import reuse_by_size
from inferplan.answers.compare import compare_caches
from inferplan.errors import DoesNotFit, InferplanError
from inferplan.notes import setting
from inferplan.questions.question import DEPLOYMENT_GROUPS, WORKLOAD_GROUPS, Answer, Question, not_started, refusal
from inferplan.records import FORMAT_VERSION
from inferplan.reports.cache import report

_MODEL_HELP = "With --on: compare the caches' speed and cost for this model."
_SIZES_HELP = "A cache size to show, in tokens. Repeat it for more."
_SIZES = settings.Setting("capacity_tokens", "tokens", _SIZES_HELP, "caching", metavar="N", limits=(0, 10**15))
SETTINGS = (
    settings.SETTINGS["model"].but(positional=False, required=False, help=_MODEL_HELP),
    *settings.in_groups(*DEPLOYMENT_GROUPS, *WORKLOAD_GROUPS, "target"),
    _SIZES.but(repeats=True),
)


def ask(question: Question) -> Answer:
    has_model = bool(question.stated("model", "command"))
    if not has_model and (stray := question.stated(*settings.in_groups(*DEPLOYMENT_GROUPS, "target"))):
        raise refusal(next(iter(stray)), f"needs {setting('model')}, the model to serve")
    if not question.stated(*settings.in_groups(*WORKLOAD_GROUPS)):
        raise InferplanError(f"give a request log, a {setting('preset')}, or what prompts share")
    deployment = question.deployment() if has_model else None
    slo, workload, comparison = question.slo(), question.workload(), None
    if deployment is not None:
        question.sources.admit(deployment, workload)
    curves = reuse_by_size(workload, sorted(map(_SIZES.check, question.values.get("capacity_tokens", ()))) or None)
    if deployment is not None and workload.has_sharing:
        try:
            comparison = compare_caches(deployment, workload, slo, question.progress)
        except DoesNotFit as error:
            return not_started(error, deployment, workload)
    result = {"format_version": FORMAT_VERSION, "curves": curves, "comparison": comparison}
    return Answer(report(curves, comparison), result).noting(question.length_notes())
