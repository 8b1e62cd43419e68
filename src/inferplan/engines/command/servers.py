"""Finds the server among a script's commands, behind variables, wrappers and `docker run`."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from inferplan.engines.command.flags import Flag, FlagTable, fields_of, flag_table, flags_in
from inferplan.engines.command.secrets import without_secrets
from inferplan.engines.command.shell import ASSIGNMENT, Word, commands_in, refusal
from inferplan.engines.command.variables import set_again, with_values

# Each engine's ways to be started, as a pattern over one word, or over two with a space between.
_PROGRAMS = {
    "vllm": r"(vllm|vllm\.entrypoints\.cli\.main) serve|-m ?vllm\.entrypoints\.(\w+\.)?api_server\S*",
    "sglang": r"sglang serve|-m ?sglang(_router)?\.launch_server",
    "llama.cpp": r"llama-server(\.exe)?|llama serve",
}
_IMAGES = {"vllm": "vllm", "sglang": "sglang", "llama.cpp": r"llama[.-]?cpp"}
_OTHER_SERVERS = re.compile(r"trtllm-serve|mlx_lm|ollama|text-generation|lmdeploy|llama_cpp\.server")
_RELEASE = re.compile(r":(?:v(\d+\.\d+\.\d+)|[\w.-]*-(b\d{4,5})$)")
_CONTAINER_TOOLS = ("docker", "podman", "nerdctl")
_DOCKER_SWITCHES = re.compile(
    r"-[ditPq]+|--(rm|detach|interactive|tty|privileged|init|read-only|replace|publish-all|quiet|no-healthcheck"
    r"|oom-kill-disable|sig-proxy)"
)
_SHELLS = ("bash", "sh", "zsh")
_MOST_NESTED = 3
_ONE_EACH = ("node_rank", "headless", "data_parallel_size_local")  # what one replica's machines differ in
_TRANSFER = "--kv-transfer-config"
_KV_ROLES = {"kv_producer": "prefill", "kv_consumer": "decode"}


@dataclass(frozen=True)
class ServerCommand:
    """It holds no secrets, and of a script only the server's own command and the variables that are set before it."""

    engine: str
    flags: tuple[Flag, ...]
    program: tuple[Word, ...]  # all that stands before the flags
    exports: tuple[Word, ...] = ()  # assignments on lines of their own
    shells: tuple[
        tuple[tuple[Word, ...], bool], ...
    ] = ()  # the `bash -c` around it, innermost first, and if it expands
    version: str | None = None  # from an image's tag
    was_joined: bool = False  # a line that starts with a flag followed one with no backslash
    prefills: tuple["ServerCommand", ...] = ()  # beside a decode server, the first machine's of each prefill replica

    @property
    def table(self) -> FlagTable:
        return flag_table(self.engine)

    @property
    def variables(self) -> dict[str, Word]:
        words = (*self.exports, *(word for shell, _ in reversed(self.shells) for word in shell), *self.program)
        named = ((ASSIGNMENT.fullmatch(re.sub(r"^(--env=|-e=?)", "", word.text)), word) for word in words)
        return {found[1]: Word(found[2], word.written) for found, word in named if found}

    @property
    def stated(self) -> list[Flag]:
        """Its flags, after those that variables stand for."""
        known = {each.variable: each for each in self.table.known.values()}
        implied = (Flag(name, known[name], (), value, ()) for name, value in self.variables.items() if name in known)
        return [*implied, *self.flags]

    @property
    def fields(self) -> dict[str, Any]:
        return fields_of(self.stated, self.table)

    @property
    def role(self) -> str | None:
        """Of separate pools, the side that it is: "prefill" or "decode"."""
        roles = (role for name, role in _KV_ROLES.items() if name in self._transfer)
        role = next(roles, self.fields.get("disaggregation_mode"))
        return role if role in _KV_ROLES.values() else None

    @property
    def machines(self) -> int | None:
        """How many it says that it runs on."""
        keys = ("nnodes", "data_parallel_size", "data_parallel_size_local")
        nodes, ranks, local = (_count(self.fields.get(key)) for key in keys)
        return nodes or (-(-ranks // local) if local else 0) or None

    @property
    def _transfer(self) -> str:
        return " ".join(word.text for flag in self.flags if flag.spelling == _TRANSFER for word in flag.words)

    @property
    def unmodelled(self) -> list[str]:
        """The flags and variables that are neither read nor known to leave speed alone."""
        table, read = self.table, {flag.spelling for flag in self.stated if flag.known}
        read |= {_TRANSFER} if self.role and "MultiConnector" not in self._transfer else set()
        names = [flag.words[0].text if flag.spelling == "$" else flag.spelling for flag in self.flags]
        names += [name for name in self.variables if table.variables.fullmatch(name)]
        return [name[:60] for name in dict.fromkeys(names) if name not in read and not table.harmless.fullmatch(name)]

    @property
    def line(self) -> str:
        """For a POSIX shell."""
        return self._written(" ")

    @property
    def text(self) -> str:
        """To be read again. It keeps a broken line, so that the warning about it is not lost."""
        own = self._written("\n" if self.was_joined and self.flags[-1:] and self.flags[-1].spelling else " ")
        return " & ".join([*(each.text for each in self.prefills), own])

    def _written(self, last_gap: str) -> str:
        line = _joined([*self.program, *(word for flag in self.flags[:-1] for word in flag.words)])
        line += "".join(last_gap + _joined(flag.words) for flag in self.flags[-1:])
        for shell, expands in self.shells:
            inner = '"' + re.sub(r'["\\]', r"\\\g<0>", line) + '"' if expands else shlex.quote(line)
            line = f"{_joined(shell)} {inner}"
        return f"export {_joined(self.exports)}; {line}" if self.exports else line


def parse_command(text: str) -> ServerCommand:
    if not isinstance(text, str):
        raise refusal("must be text, such as 'vllm serve Qwen/Qwen3-8B'")
    servers = list(_servers(text, 0))
    if not servers:
        known = "vllm serve, sglang serve, their python -m forms, llama-server, or a docker run of one"
        other = _OTHER_SERVERS.search(text)
        problem = f"starts {other[0]}, whose commands are not read" if other else "starts no known server"
        raise refusal(f"{problem}; it takes {known}")
    prefills = [each for each in servers if each.role == "prefill"]
    decodes = [each for each in servers if each.role == "decode"]
    if prefills and decodes and len(prefills) + len(decodes) == len(servers):
        first = [each for each in prefills if not (_count(each.fields.get("node_rank")) or each.fields.get("headless"))]
        prefill, decode = _the_one(prefills), _the_one(decodes)
        if prefill.engine == decode.engine:
            return replace(decode, prefills=tuple(first or [prefill]))
    return _the_one(servers)


def _the_one(servers: Sequence[ServerCommand]) -> ServerCommand:
    if any(_settings(each) != _settings(servers[0]) for each in servers):
        raise refusal(f"starts {len(servers)} servers that differ; give one")
    return servers[0]


def _settings(server: ServerCommand) -> tuple[str, str | None, Mapping[str, Any]]:
    return server.engine, server.role, {key: value for key, value in server.fields.items() if key not in _ONE_EACH}


def _count(value: object) -> int:
    """0 unless it is written out."""
    return int(value) if isinstance(value, str) and re.fullmatch(r"[0-9]{1,6}", value) else 0


def _servers(text: str, depth: int) -> Iterator[ServerCommand]:
    commands: list[list[Word]] = []
    joined = set()
    for words in commands_in(text):
        if commands and words[0].is_flag:
            commands[-1] += words
            joined.add(len(commands) - 1)
        else:
            commands.append(words)
    exports: list[Word] = []
    for place, words in enumerate(commands):
        assigned = words[words[0].text in ("export", "readonly") :]
        if all(ASSIGNMENT.fullmatch(word.text) for word in assigned):
            exports += without_secrets(assigned)
            continue
        servers = list(_in_command(words, depth))
        for server in servers:
            every, was_joined = (*exports, *server.exports), server.was_joined or place in joined
            yield replace(server, flags=with_values(server.flags, every), exports=every, was_joined=was_joined)
        exports += [] if servers else set_again(words, exports)


def _in_command(words: list[Word], depth: int) -> Iterator[ServerCommand]:
    image_at = _image_place(words)
    image = "" if image_at is None else words[image_at].text
    release = _RELEASE.search(image)
    version = release and (release[1] or release[2])
    last = words[-1]
    if len(words) > 2 and re.fullmatch(r"-\w*c", words[-2].text) and any(_base(each) in _SHELLS for each in words):
        shell = tuple(without_secrets(words[:-1])), bool(last.written)
        for server in _servers(last.text, depth + 1) if depth < _MOST_NESTED else ():
            yield _released(replace(server, shells=(*server.shells, shell)), image, version)
    elif found := _program(words, image_at):
        engine, end = found
        program, arguments = tuple(without_secrets(words[:end])), list(without_secrets(words[end:]))
        yield _released(ServerCommand(engine, tuple(flags_in(arguments, flag_table(engine))), program), image, version)


def _released(server: ServerCommand, image: str, version: str | None) -> ServerCommand:
    """Only the makers' own tags are known to be the engine's release."""
    is_theirs = re.search(r"(^|/)(vllm/vllm-openai[\w-]*|lmsysorg/sglang|gg(ml-org|erganov)/llama\.cpp):", image)
    return replace(server, version=version) if is_theirs and re.search(_IMAGES[server.engine], image) else server


def _program(words: list[Word], image_at: int | None) -> tuple[str, int] | None:
    """The engine, and where its arguments start."""
    for at in range(0 if image_at is None else image_at + 1, len(words)):
        for count in (1, 2):
            spoken = " ".join([_base(words[at]), *(word.text for word in words[at + 1 : at + count])])
            for engine, pattern in _PROGRAMS.items():
                if re.fullmatch(pattern, spoken):
                    return engine, at + count
    if image_at is None or image_at + 1 == len(words):
        return None
    # An image's entry point is the server, or a program whose first word is `serve`.
    first = words[image_at + 1].text
    engine = next((name for name, pattern in _IMAGES.items() if re.search(pattern, words[image_at].text.lower())), "")
    if not engine or _base(words[image_at + 1]) in (*_SHELLS, "python", "python3", "sleep", "bench", "-c"):
        return None
    return engine, image_at + 1 + (first in ("serve", "--server"))


def _image_place(words: Sequence[Word]) -> int | None:
    tool = next((at for at, word in enumerate(words) if _base(word) in _CONTAINER_TOOLS), len(words))
    at = next((at + 1 for at in range(tool + 1, min(tool + 3, len(words))) if words[at].text == "run"), len(words))
    while at < len(words) and words[at].is_flag:
        text = words[at].text
        at += 1 if "=" in text or _DOCKER_SWITCHES.fullmatch(text) or re.match(r"-[pv][\d/~$.]", text) else 2
    return at if at < len(words) else None


def _base(word: Word) -> str:
    return re.split(r"[/\\]", word.text)[-1]


def _joined(words: Sequence[Word]) -> str:
    return " ".join(word.quoted for word in words)
