"""`inferplan capacity`."""

from inferplan.cli import answering
from inferplan.questions import capacity
from inferplan.questions.question import Question
from inferplan.settings import SETTINGS as TABLE

SETTINGS = (*capacity.SETTINGS, TABLE["all"].but(help="Show every option's command."), *answering.OUTPUTS)


def command(question: Question) -> int:
    """Find the most load that your GPUs carry within a latency target, and the settings that would carry more.

    Exit status 1 means that the deployment as given misses the target: under your load, if you give one.

      inferplan capacity llama-3.3-70b --on 8xh100 --rate 4 --input 2000 --output 300
      inferplan capacity --command 'vllm serve Qwen/Qwen3-8B -tp 2' --on 2xl40s --think-s 30
    """
    answer = answering.ask(capacity.ask, question, "Searching")
    return answering.show(answer, question, "capacity", capacity.SETTINGS)
