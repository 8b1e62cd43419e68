"""The five shifts and free play: each one's rush, controls, goal and words."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from inferplan import checks, units
from inferplan.deployment import Deployment
from inferplan.errors import InferplanError
from inferplan.hardware import Hardware
from inferplan.kitchen.rush import Dish, Party, Rush
from inferplan.kitchen.stove import CAMP_STOVE, HOTPLATE, Settings, toy_deployment
from inferplan.workloads.request import Request

PASS_SHARE = 0.9
LEAST_RATE, _MOST_RATE = 0.1, 20.0
_MOST_INPUT_TOKENS = 32_768
_MOST_OUTPUT_TOKENS = 4096

_BURNERS = {"burners": tuple(range(1, 17))}
_BATCHING = {"batching": ("static", "continuous")}
_CACHE = {"cache": ("on", "off")}
_SHORT, _LONG = Dish(20, 12), Dish(20, 90, last_order_s=36)


@dataclass(frozen=True, eq=False)
class Shift:
    key: str
    title: str
    story: str
    hint: str
    opening: Settings
    controls: Mapping[str, tuple[int | str, ...]]  # the settings that the player may change, with their choices
    rush: Rush
    patience_s: float | None = None  # a diner leaves after this long in the line, all told
    least_tok_s: float | None = None  # for each diner
    most_usd_per_m: float | None = None
    within_s: float | None = None  # from an order to its last token
    toy: Hardware = HOTPLATE
    real: Deployment | None = None  # in place of the made-up model and GPU

    @property
    def deployment(self) -> Deployment:
        return self.real or toy_deployment(self.toy)

    @cached_property
    def orders(self) -> list[Request]:
        return self.rush.orders()

    @cached_property
    def longest(self) -> tuple[int, int]:
        """The longest prompt, and the longest prompt and answer together."""
        return (
            max(order.input_tokens for order in self.orders),
            max(order.input_tokens + order.output_tokens for order in self.orders),
        )

    @property
    def priced(self) -> bool:
        return self.most_usd_per_m is not None

    @property
    def setup(self) -> dict[str, float]:
        """The rush, as `free_play` takes it. That of any other shift is fixed."""
        if not (self.real and self.rush.peak_rate):
            return {}
        (dish,) = self.rush.menu
        return {"rate": self.rush.peak_rate, "input_tokens": dish.input_tokens, "output_tokens": dish.output_tokens}

    @property
    def goal(self) -> str:
        if self.within_s:
            return f"Serve {PASS_SHARE:.0%} of the orders, each within {self.within_s:g} s, waiting included."
        if self.most_usd_per_m is None:
            return f"Serve {PASS_SHARE:.0%} of the orders. A diner walks out after {self.patience_s:g} s in the line."
        return (
            f"Give {PASS_SHARE:.0%} of the diners {self.least_tok_s:g} tokens a second or more, at no more than "
            f"{units.usd(self.most_usd_per_m)} per million tokens. The cheaper, the better."
        )

    def settings(self, **chosen: object) -> Settings:
        """The opening settings, with those that the player chose."""
        checked: dict[str, Any] = {}
        for name, value in chosen.items():
            if name not in self.controls:
                raise InferplanError(f"{name} cannot be changed in this shift", argument=name)
            choices = self.controls[name]
            if name == "burners":
                checked[name] = checks.whole(name, value, 1, int(choices[-1]))
            else:
                spelled = {str(choice): choice for choice in choices}
                checked[name] = spelled[checks.one_of(name, str(value), spelled)]
        return replace(self.opening, **checked)

    def to_dict(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in ("key", "title", "story", "goal", "hint", "controls")},
            "opening": {name: getattr(self.opening, name) for name in self.controls},
            "pass_share": PASS_SHARE,
            "facts": self._facts(),
        }

    def _facts(self) -> list[tuple[str, str]]:
        model, hardware, engine = self.deployment.model, self.deployment.hardware, self.deployment.stack.engine
        machine = (
            f"{units.figure(model.parameters / 1e9)} billion parameters on {hardware.memory_gb:g} GiB of memory, "
            f"read at {hardware.bandwidth_gb_s:,.0f} GB/s, with {hardware.tflops_16:,.4g} TFLOPS"
        )
        rules = "Settings change at the end of a step, where a real engine needs a restart."
        if self.real:
            return [
                ("Real", f"{model.name} on {hardware.label}, under {engine.title}: {machine} for each GPU."),
                ("Scaled", "Nothing: a second on the clock is a second on that GPU, as inferplan predicts it."),
                ("Made up", f"The rush, and the diners' patience. {rules}"),
            ]
        scale = "An H100 has over 100 times that bandwidth and arithmetic, in about the same ratio."
        if self.toy is CAMP_STOVE:
            scale = "For its bandwidth, an H100 has about 20 times the arithmetic, so it takes a far larger crowd."
            rules += " Changing the guesses sends what is cooking back to the line, to be read again."
        return [
            ("Real", f"The scheduler ({engine.title}'s rules) and the time of each step, as on every other page."),
            ("Scaled", f"The model, {model.name}, and the GPU, {hardware.name}, are made up: {machine}. {scale}"),
            ("Made up", f"The rush and the price. The runtime takes no memory here. {rules}"),
        ]


SHIFTS = {
    shift.key: shift
    for shift in (
        Shift(
            key="1",
            title="How many at once",
            story="Each order is a request to a language model, and its answer is cooked one token at a time. Each "
            "step adds one token to every order that is on a burner. Tonight you open with a single burner lit.",
            hint="Watch the step time as you light more burners. Does it grow as fast as the tokens do?",
            opening=Settings(burners=1),
            controls=_BURNERS,
            rush=Rush((Dish(20, 26),), peak_rate=2.2),
            patience_s=6,
        ),
        Shift(
            key="2",
            title="Long and short",
            story="Most diners want a snack, but a few order a feast. Your cook works in static batches: nothing new "
            "goes on until every pan of the last batch is done.",
            hint="Count the burners that stand idle while people wait. Would more of them help, or another way to "
            "fill them?",
            opening=Settings(burners=12, batching="static"),
            controls=_BURNERS | _BATCHING,
            rush=Rush((_SHORT, _SHORT, _LONG, _SHORT, _SHORT), peak_rate=2.0),
            patience_s=4,
        ),
        Shift(
            key="3",
            title="Out of memory",
            story="Tonight every order comes with a long recipe: a prompt of 450 tokens or so. The KV cache keeps what "
            "the model has read of it, in the little memory that the weights leave.",
            hint="Turn the cache off for a moment, and watch the step time. Then see what takes most of the memory.",
            opening=Settings(burners=16),
            controls=_BURNERS | _CACHE | {"bits": (16, 8)},
            rush=Rush((Dish(450, 40, last_order_s=48),), peak_rate=1.8),
            patience_s=6,
        ),
        Shift(
            key="4",
            title="Who pays",
            story="The line never ends, and nobody minds the wait. But the GPU is rented by the hour, however little "
            "it cooks, and diners complain if their tokens come slowly.",
            hint="Each burner makes a token cheaper and every diner slower. Stop just short of too slow.",
            opening=Settings(burners=2, bits=8),
            controls=_BURNERS,
            rush=Rush((Dish(420, 50),), peak_rate=None),
            least_tok_s=8,
            most_usd_per_m=1.8,
        ),
        Shift(
            key="5",
            title="Guess ahead",
            story="You have an apprentice, who guesses the next few tokens of each order. The cook checks them all in "
            "one step, and keeps those that were right. All evening a few regulars want feasts, but halfway a tour "
            "bus brings a party for snacks. No one setting will please both, so change it as you go.",
            hint="Checking a guess takes arithmetic, right or wrong. A quiet kitchen has plenty to spare. Has a "
            "packed one?",
            opening=Settings(burners=16),
            controls={"guesses": (0, 3, 5, 7)},
            rush=Rush(
                (Dish(4, 75, last_order_s=53),), peak_rate=0.4, spread=0.1, party=Party(Dish(4, 20), 3.9, 21, 35)
            ),
            patience_s=8,
            within_s=8,
            toy=CAMP_STOVE,
        ),
    )
}


def free_play(deployment: Deployment, *, rate: float, input_tokens: int | str, output_tokens: int | str) -> Shift:
    """A shift on one replica of a real deployment, in real time. `rate` is the orders a second at the rush's peak."""
    dish = Dish(
        units.tokens("input_tokens", input_tokens, 1, _MOST_INPUT_TOKENS),
        units.tokens("output_tokens", output_tokens, 1, _MOST_OUTPUT_TOKENS),
    )
    hardware, model = deployment.hardware, deployment.model
    if hardware.memory_options_gb:
        # Otherwise the machine would change its size with the weights.
        deployment = deployment.replace(memory_gb=hardware.memory_gb)
    shift = Shift(
        key="free",
        title="Free play",
        story="Your kitchen: any real model on any real GPU, at its true speed, with a rush of your own choosing.",
        hint="Raise the rate until diners walk out, then see which setting wins them back.",
        opening=Settings(burners=16),
        controls={"burners": (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128)} | _BATCHING | _CACHE | {"bits": (16, 8, 4)},
        rush=Rush((dish,), checks.real("rate", rate, LEAST_RATE, _MOST_RATE), spread=0.5),
        patience_s=5,
        real=deployment,
    )
    if shift.longest[1] > model.max_context and not deployment.stack.engine.local:
        raise InferplanError(
            f"the longest order would take {shift.longest[1]:,} tokens, and {model.name} holds {model.max_context:,}",
            argument="input_tokens",
        )
    return shift
