"""The `vlmchat` command. Each subcommand is a module with `add_arguments(parser)` and `run(args)`."""

from __future__ import annotations

import argparse
import errno
import importlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from vlmchat import __version__
from vlmchat.cli.terminal import prepare_streams, print_json, say
from vlmchat.core.errors import InputError, LoadError, VlmchatError
from vlmchat.models.catalog import with_fallback

_COMMANDS = {
    "serve": "Run the page and the OpenAI-compatible API.",
    "budget": "Show what a request costs, without weights or a GPU.",
    "ask": "Stream one answer.",
    "batch": "Ask one question about many images.",
    "models": "List, download or remove models.",
    "doctor": "Check the machine, and that the model sees.",
    "quantize": "Write a 4-bit AWQ checkpoint of a model.",
}
_EPILOG = "With no command, the page opens in a browser. Exit status: 0 done, 1 failed, 2 bad input, 3 over budget."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        problem, _, words = message.partition(": ")
        first = words.partition(" ")[0]
        if problem == "unrecognized arguments" and self.prog.endswith(" serve") and first in _COMMANDS:
            raise InputError(f"The command comes first, before its options: vlmchat {first} ...")
        if problem == "unrecognized arguments" and "--image" in self.format_help():
            message += ". Put the question in quotes, and -i before each image"
        raise InputError(f"{message}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if not words or (words[0].startswith("-") and words[0] not in ("-h", "--help", "--version")):
        words = ["serve", "--open", *words]
    prepare_streams()
    if os.path.isdir("/sys/kernel/mm/transparent_hugepage"):  # torch then fills its tensors with far fewer page faults
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    try:
        args = _parse(words)
        return args.run(args)
    except SystemExit as stop:  # argparse has printed the help or the version
        return stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except VlmchatError as error:
        cause = with_fallback(str(error), error.fallback if isinstance(error, LoadError) else "")
        say(f"vlmchat: {cause}")
        if "--json" in words:
            print_json({"error": cause})
        return error.exit_status
    except KeyboardInterrupt as interrupt:  # it may say what became of the work
        say(f"Stopped. {interrupt}".strip())
        return 1
    except BrokenPipeError:  # as under `| head`
        _give_up_output()
        return 1
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        say("vlmchat: The disk is full, so the output is incomplete. Free some space and run this again.")
        _give_up_output()
        return 1


def _give_up_output() -> None:
    """Or Python would complain again when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _parse(words: list[str]) -> argparse.Namespace:
    """Only the chosen command's module is imported, so that each starts as fast as it can."""
    name = words[0]
    if name in _COMMANDS:
        command = importlib.import_module(f"vlmchat.cli.{name}")
        parser = _Parser(f"vlmchat {name}", description=_COMMANDS[name], allow_abbrev=False)
        parser.set_defaults(run=command.run)
        command.add_arguments(parser)
        return parser.parse_intermixed_args(words[1:])
    parser = _Parser("vlmchat", description="Talk to a vision-language model about several images.", epilog=_EPILOG)
    parser.add_argument("--version", action="version", version=f"vlmchat {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for known, summary in _COMMANDS.items():
        commands.add_parser(known, help=summary)
    parser.parse_args(words)
    raise InputError(f"The command comes first: one of {', '.join(_COMMANDS)}.")
