"""An answer that says how it finished, as a recorded one does, is given to the letter.

The mock splits text otherwise than the model did, so a limit that the answer kept to could cut it short here.
Its pieces are joined or padded to the right number of tokens instead.
"""

from inferplan.mock.chat import REASONING, Reply, Token
from inferplan.mock.fixtures import Fixture
from inferplan.mock.tokens import split


def verbatim(api: str, fixture: Fixture, *, max_tokens: int | None, room: int) -> Reply:
    """`room` is what the prompt leaves of the context."""
    tokens = [Token(word, REASONING) for word in split(fixture.reasoning or "")]
    tokens += map(Token, split(fixture.text or ""))
    for index, call in enumerate(fixture.calls):
        tokens += [Token(text, index) for text in (call.name, *split(call.arguments))]
    tokens = tokens or [Token("")]
    limit = max_tokens or len(tokens)
    wanted = fixture.output_tokens or (limit if fixture.finish == "length" else min(limit, len(tokens)))
    tokens = _resized(tokens, min(wanted, room))
    # The other APIs have no such reason, and get fields in its place.
    finish = "stop" if fixture.finish == "content_filter" and api != "openai" else fixture.finish or "stop"
    return Reply(tokens, finish, reasoning_tokens=sum(token.call == REASONING for token in tokens))


def _resized(tokens: list[Token], wanted: int) -> list[Token]:
    if wanted >= len(tokens):
        padded: list[Token] = []
        for count, token in enumerate(tokens, 1):
            padded += [token, *[Token("", token.call)] * (count * wanted // len(tokens) - len(padded) - 1)]
        return padded
    joints = [at for at in range(1, len(tokens)) if _may_join(tokens, at)]
    excess = min(len(tokens) - wanted, len(joints))
    closed = {joints[number * len(joints) // excess] for number in range(excess)}
    joined: list[Token] = []
    for at, token in enumerate(tokens):
        joined.append(Token(joined.pop().text + token.text, token.call) if at in closed else token)
    return joined


def _may_join(tokens: list[Token], at: int) -> bool:
    """To the token before it, which must be of the same part and not a tool's name."""
    call = tokens[at].call
    return tokens[at - 1].call == call and (call in (None, REASONING) or (at > 1 and tokens[at - 2].call == call))
