"""Takes the keys and tokens out of a command before anything else sees it. Variables stand in their place."""

import re
from collections.abc import Iterator, Sequence

from inferplan.engines.command.shell import Word

_SECRET_NAME = re.compile(
    r"(^|[_.-])((api|access|secret|private)?key|token|secret|pass(word|wd|phrase)?|pwd|pat|credentials?|auth\w*|headers?)"
    r"([_-](id|\d+))?$",
    re.IGNORECASE,
)
_SHORT_FLAGS = {"-hft": "HF_TOKEN"}
_VARIABLE = re.compile(r"\$(\w+|\{\w+\})")
_NAMED = re.compile(r"((?:-e=?|--env=)?)([\w.:$-]+)=(.*)", re.DOTALL)
# Within a longer word: well-known kinds of token, a password in an address, and a value in JSON or in a list of pairs.
_WITHIN = re.compile(
    r"(?<![A-Za-z0-9])(?:hf_[A-Za-z0-9]{12,}|(?:sk|nvapi|glpat)-[\w-]{8,}|gh[pousr]_\w{12,}|AKIA[A-Z0-9]{12,})"
    r"|(?<=://)[^/@\s]++(?=@)"
)
_PAIR = re.compile(r"""(?<![\w.-])([\w.-]++)(\\?["']? *+[:=] *+\\?["']?)((?:Bearer |Basic )?[^"'\\,&\s}]++)""")
_HIDDEN = "HIDDEN"


def without_secrets(words: Sequence[Word]) -> Iterator[Word]:
    variable, seen = "", 0  # for the values of the last flag, if those are secret
    for word in words:
        named = _NAMED.fullmatch(word.text)
        # A flag may take several keys. After the first, a word with a slash is the model.
        if variable and (not (word.is_flag or "/" in word.text) if seen else not word.text.startswith("--")):
            yield word if _is_variable(word, word.text) else Word(f"${variable}", f'"${variable}"')
            seen += 1
            continue
        variable, seen = "", 0
        if named and _SECRET_NAME.search(named[2]) and named[3] and not _is_variable(word, named[3]):
            start, name = f"{named[1]}{named[2]}=", _variable_for(named[2])
            yield Word(f"{start}${name}", f'{start}"${name}"')
            continue
        if word.is_flag and not named and (word.text in _SHORT_FLAGS or _takes_a_secret(word.text)):
            variable = _SHORT_FLAGS.get(word.text) or _variable_for(word.text)
        yield Word(_hidden(word.text), _hidden(word.written))


def _takes_a_secret(flag: str) -> bool:
    return bool(_SECRET_NAME.search(flag)) and not re.match(r"--(no|allow|allowed|enable|disable)[-_]", flag)


def _is_variable(word: Word, value: str) -> bool:
    return bool(word.written and _VARIABLE.fullmatch(value))


def _variable_for(name: str) -> str:
    return re.sub(r"\W", "_", name.lstrip("-").rpartition(":")[2]).upper()


def _hidden(text: str) -> str:
    def pair(found: re.Match[str]) -> str:
        is_secret = _SECRET_NAME.search(found[1]) and not _VARIABLE.fullmatch(found[3])
        return found[1] + found[2] + (_HIDDEN if is_secret else _hidden(found[3]) if len(found[3]) < 200 else found[3])

    return _PAIR.sub(pair, _WITHIN.sub(_HIDDEN, text))
