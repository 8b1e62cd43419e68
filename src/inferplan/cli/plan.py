"""`inferplan plan`."""

from inferplan import files
from inferplan.answers.plan import Plan, write_csv
from inferplan.answers.plan.results import MANIFESTS, manifest_of
from inferplan.cli import answering, output
from inferplan.notes import setting
from inferplan.questions import plan
from inferplan.questions.question import Question, refusal
from inferplan.settings import Setting, pick

SETTINGS = (
    *plan.SETTINGS,
    *pick("all", "why"),
    Setting("csv", "text", "Write the options for a spreadsheet.", "output", metavar="FILE", file="written"),
    Setting("kubernetes", "text", "Write the cheapest option for kubectl.", "output", metavar="FILE", file="written"),
    Setting("compose", "text", "Write the cheapest option for Compose.", "output", metavar="FILE", file="written"),
    *answering.OUTPUTS,
)


def command(question: Question) -> int:
    """Find the cheapest instances that serve a load within a latency target, and the command to start them.

    Exit status 1 means that nothing does.

      inferplan plan llama-3.3-70b --rate 20 --input 2000 --output 300 --tier realtime
      inferplan plan qwen3.8-27b --preset chat --users 300 --think-s 30 --provider aws
      inferplan plan llama-3.1-8b --requests 2m --input 3000 --output 200 --deadline-h 10
      inferplan plan gpt-oss-120b --trace log.csv --tier all --api-price 0.15,0.60
    """
    paths = question.stated(*MANIFESTS)
    if paths and question.values.get("tier", "").lower() == "all":
        raise refusal(next(iter(paths)), f"deploys one plan, and {setting('tier', 'all')} makes three; name one tier")
    for kind, path in paths.items():
        from inferplan.answers.manifests.manifest import check_manifest_path  # YAML is slow to import

        check_manifest_path(path, kind)
    answer = answering.ask(plan.ask, question, "Planning")
    if paths:
        _write_manifests(answer.result, paths)
    if (path := question.values.get("csv")) is not None:
        write_csv(path, [answer.result] if isinstance(answer.result, Plan) else answer.result["tiers"].values())
        output.aside(f"Wrote {path}")
    return answering.show(answer, question, "plan", plan.SETTINGS)


def _write_manifests(result: Plan, paths: dict[str, str]) -> None:
    if not result.options:
        output.aside(f"Did not write {' or '.join(paths.values())}: the plan has no option to deploy.")
        return
    manifests = {kind: manifest_of(result.options[0], kind) for kind in paths}  # a refusal of one writes neither
    for kind, path in paths.items():
        manifest = manifests[kind]
        files.write_text(path, manifest.text)
        output.aside(" ".join([f"Wrote {path}" + ("." if manifest.needs else ""), *manifest.needs]))
