"""Gives commands to one program's own parser. check_commands.py runs this in the environment that has the programs.

    python engine_parsers.py vllm|sglang|mlx|smg|vllm-router COMMANDS.json FAULTS.json

It reads a list of [variables, arguments], and writes for each what is wrong with it, or null.
"""

import argparse
import contextlib
import dataclasses
import importlib.abc
import importlib.util
import io
import json
import sys
from pathlib import Path
from typing import get_args
from unittest import mock


def one_of(what, name, known):
    if name and name not in known:
        raise ValueError(f"there is no {what} named {name}")


def vllm():
    import vllm.platforms
    from vllm.platforms.cpu import CpuPlatform

    vllm.platforms._current_platform = CpuPlatform()  # or it would look for a GPU
    from vllm import envs
    from vllm.config import KVTransferConfig
    from vllm.config.cache import is_known_kv_cache_dtype
    from vllm.config.speculative import SpeculativeConfig, SpeculativeMethod
    from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.model_executor.layers.quantization import QUANTIZATION_METHODS
    from vllm.reasoning import ReasoningParserManager
    from vllm.tool_parsers import ToolParserManager
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser, serve = FlexibleArgumentParser(), ServeSubcommand()
    serve.subparser_init(parser.add_subparsers(dest="subparser"))

    def check(variables, arguments):
        parsed = parser.parse_args(arguments)
        serve.validate(parsed)
        if transfer := parsed.kv_transfer_config:
            inner = [KVTransferConfig(**each) for each in transfer.kv_connector_extra_config.get("connectors", [])]
            for each in (transfer, *inner):
                one_of("connector", each.kv_connector, KVConnectorFactory._registry)
        # The parser takes any text for these, and the server fails on them later.
        if not is_known_kv_cache_dtype(parsed.kv_cache_dtype):
            raise ValueError(f"there is no KV dtype named {parsed.kv_cache_dtype}")
        one_of("quantization", parsed.quantization, QUANTIZATION_METHODS)
        one_of("tool-call parser", parsed.tool_call_parser, ToolParserManager.list_registered())
        one_of("reasoning parser", parsed.reasoning_parser, ReasoningParserManager.list_registered())
        speculation = parsed.speculative_config or {}
        one_of("speculative method", speculation.get("method"), get_args(SpeculativeMethod))
        for key in speculation:
            one_of("speculative setting", key, [each.name for each in dataclasses.fields(SpeculativeConfig)])
        for name in variables:
            one_of("variable", name, envs.environment_variables if name.startswith("VLLM_") else [name])

    return check


class NoTorchvision(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """SGLang imports torchvision, which has no build for the CPU's torch, and its parser does not use it."""

    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] == "torchvision":
            return importlib.util.spec_from_loader(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return mock.MagicMock(__name__=spec.name, __path__=[], __spec__=spec)

    def exec_module(self, module):
        pass


def sglang():
    from transformers.utils import is_torchvision_available

    is_torchvision_available()  # so that transformers remembers that it is not
    sys.meta_path.append(NoTorchvision())
    from sglang.srt.environ import envs
    from sglang.srt.server_args import ServerArgs
    from sglang.srt.speculative.spec_info import SpeculativeAlgorithm

    parser = argparse.ArgumentParser()
    ServerArgs.add_cli_args(parser)  # its choices come from the registries

    def check(variables, arguments):
        one_of("subcommand", arguments[0], ["serve"])
        parsed = parser.parse_args(arguments[1:])
        ServerArgs.from_cli_args(parsed)
        one_of("speculative algorithm", parsed.speculative_algorithm, SpeculativeAlgorithm.__members__)
        for name in variables:
            one_of("variable", name, dir(envs) if name.startswith("SGLANG_") else [name])

    return check


def mlx():
    from mlx_lm import server

    class Built(Exception):
        """main() makes its parser and then serves, so it is stopped in between."""

    def stop(parser):
        raise Built(parser)

    try:
        with mock.patch.object(argparse.ArgumentParser, "parse_args", stop):
            server.main()
    except Built as built:
        (parser,) = built.args
    return lambda variables, arguments: parser.parse_args(arguments)


def smg():
    from smg.launch_router import parse_router_args

    def check(variables, arguments):
        one_of("subcommand", arguments[0], ["launch"])
        parse_router_args(arguments[1:])._validate_router_args()

    return check


def vllm_router():
    from vllm_router.launch_router import parse_router_args

    return lambda variables, arguments: parse_router_args(arguments)._validate_router_args()


def fault_of(check, variables, arguments):
    said = io.StringIO()
    try:
        with contextlib.redirect_stderr(said):
            check(variables, arguments)
    except SystemExit:
        return said.getvalue().strip().rpartition("\n")[2] or "it exited"
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


if __name__ == "__main__":
    program, asked, answered = sys.argv[1:]
    check = {"vllm": vllm, "sglang": sglang, "mlx": mlx, "smg": smg, "vllm-router": vllm_router}[program]()
    commands = json.loads(Path(asked).read_text(encoding="utf-8"))
    Path(answered).write_text(json.dumps([fault_of(check, *command) for command in commands]), encoding="utf-8")
