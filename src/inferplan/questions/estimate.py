"""Does it fit, how fast is it, and why?"""

from inferplan.answers.estimate import estimate
from inferplan.questions.question import DEPLOYMENT_GROUPS, LENGTHS, Answer, Question
from inferplan.records import FORMAT_VERSION
from inferplan.reports import estimate as reports
from inferplan.settings import in_groups, pick

_ABOUT_TRAFFIC = ("batching", *(each.key for each in in_groups("caching")))
SETTINGS = (
    *pick("model"),
    *in_groups(*DEPLOYMENT_GROUPS, without=_ABOUT_TRAFFIC),
    *pick(*LENGTHS),
    *in_groups("batch"),
)


def ask(question: Question) -> Answer:
    """Several machines are set side by side."""
    sizes = question.stated(*LENGTHS, *in_groups("batch"))
    results = [estimate(deployment, **sizes) for deployment in question.deployments()]
    fits = any(result.fits for result in results)
    if len(results) == 1:
        answer = Answer(reports.report(results[0]), results[0], fits)
    else:
        answer = Answer(reports.side_by_side(results), {"format_version": FORMAT_VERSION, "estimates": results}, fits)
    return answer.noting(question.length_notes())
