"""What does speed cost on one deployment?"""

from collections.abc import Mapping
from typing import Any

from inferplan.answers.price import price
from inferplan.errors import DoesNotFit
from inferplan.questions.question import DEPLOYMENT_GROUPS, LENGTHS, Answer, Question, not_started
from inferplan.reports.price import report
from inferplan.settings import in_groups, pick
from inferplan.workloads import Workload

SETTINGS = (
    *pick("model"),
    *in_groups(*DEPLOYMENT_GROUPS, without=[each.key for each in in_groups("caching")]),
    *pick(*LENGTHS, "think_s"),
    *in_groups("target", without=["deadline_h"]),
)


def ask(question: Question) -> Answer:
    deployment, slo = question.deployment(), question.slo()
    try:
        result = price(deployment, slo=slo, **question.stated(*LENGTHS, "think_s"))
    except DoesNotFit as error:
        return not_started(error, deployment, Workload(**question.lengths()))
    return Answer(report(result), result, slo is None or result.at_slo is not None).noting(question.length_notes())


def varied(first: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a deployment to compare: the first one's, but for those that hold only for what it changes."""
    changed = {key for key, value in own.items() if value != first.get(key)}
    dropped = {each.key for each in SETTINGS if changed.intersection(each.holds_for)}
    if "hardware" in changed:
        dropped.update(each.key for each in in_groups("layout", "pools"))
    if "tp" in changed:  # another count of GPUs, with a price and a pool of its own
        dropped.update(("usd_per_hour", "kv_tokens"))
    return {key: value for key, value in first.items() if key not in dropped} | dict(own)
