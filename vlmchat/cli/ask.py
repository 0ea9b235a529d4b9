"""`vlmchat ask`: one answer, streamed."""

from __future__ import annotations

import argparse
import atexit
import gc
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

from vlmchat.cli.options import add_model_options, add_prompt_options, add_schema_option
from vlmchat.cli.request import read_request
from vlmchat.cli.terminal import load_model, print_json, printable, say
from vlmchat.core.errors import OverBudgetError
from vlmchat.core.events import Done
from vlmchat.prompting.meter import as_json
from vlmchat.structured.unsure import SURE, unsure_values

_COUNTS = ("prompt_tokens", "cached_tokens", "completion_tokens", "first_token_s", "tokens_per_s")
_MOST_NAMED = 10
_ENDINGS = {
    "length": "The reply was cut off at {tokens:,} tokens. Raise --max-tokens for the rest.",
    "loop": "The reply was stopped because it fell into a loop. Try again with a higher --repetition-penalty (1.2).",
    "cancelled": "The reply was cancelled.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prompt", help="the question, or - to read it from standard input")
    add_prompt_options(parser)
    add_schema_option(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    atexit.register(gc.freeze)  # or Python takes half a second to look for garbage among torch's objects
    model, request = read_request(args)
    with _collecting_seldom(), closing(model):
        try:
            request.check(model.capabilities)
        except OverBudgetError as error:
            say(f"vlmchat: {error}")
            if args.json:
                print_json(as_json(request.budget) | {"error": str(error)})
            return error.exit_status
        load_model(model)
        gc.freeze()  # so that closing the model skips torch's objects too; `_collecting_seldom` undoes it
        in_thought = False
        streamed = not args.json and (not args.schema or sys.stdout.isatty())  # a pipe never gets cut-off JSON
        with _cancel_on_interrupt() as cancel, _reply_line(shown=streamed):
            for event in model.stream(request, cancel):
                if isinstance(event, Done):
                    done = event
                elif streamed:
                    if event.thinking and sys.stderr.isatty():
                        print(printable(event.thinking), end="", file=sys.stderr, flush=True)
                        in_thought = True
                    if event.text and in_thought:
                        print("\n", file=sys.stderr, flush=True)
                        in_thought = False
                    print(printable(event.text) if sys.stdout.isatty() else event.text, end="", flush=True)
    unsure = _unsure(done)
    if args.json:
        keys = ("text", "thinking", "finish_reason", *_COUNTS, *(("data", "confidence") if args.schema else ()))
        notices = [notice.text for notice in done.notices]
        print_json({key: getattr(done, key) for key in keys} | {"notices": notices, "unsure": unsure})
    elif not streamed and done.finish_reason == "stop":
        print(done.text)
    for notice in done.notices[len(request.budget.notices) :]:  # the first were printed before the reply
        say(notice.text)
    if request.budget.images and unsure:
        named = ", ".join(unsure[:_MOST_NAMED]) + " and more" * (len(unsure) > _MOST_NAMED)
        say(f"The model was unsure of {named}. Check against the image, or ask again with a higher --detail.")
    explained = any(notice.code in ("only_thinking", "only_thinking_while_off") for notice in done.notices)
    explained |= done.finish_reason == "length" and any(notice.code == "repeating" for notice in done.notices)
    if done.finish_reason in _ENDINGS and not explained:
        say(_ENDINGS[done.finish_reason].format(tokens=done.completion_tokens))
    return int(done.finish_reason != "stop" if args.schema else done.finish_reason == "cancelled")


def _unsure(done: Done) -> list[str]:
    """Under a schema the values' JSON Pointers, and otherwise the numbers, dates and codes themselves."""
    if done.confidence:
        return [path or "/" for path, confidence in done.confidence.items() if confidence < SURE]
    return list(dict.fromkeys(value["text"] for value in unsure_values(done)))


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Importing torch makes so many lasting objects that looking for garbage among them takes a quarter of a second."""
    before = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.unfreeze()
        gc.set_threshold(*before)


@contextmanager
def _reply_line(shown: bool) -> Iterator[None]:
    """End the reply's line, also when an error follows it."""
    try:
        yield
    finally:
        if shown:
            print(flush=True)


@contextmanager
def _cancel_on_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C ends the reply and keeps what there is of it. A second one ends the command."""
    cancel = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield cancel
        return

    def interrupt(*_: object) -> None:
        if cancel.is_set():
            raise KeyboardInterrupt
        cancel.set()

    before = signal.signal(signal.SIGINT, interrupt)
    try:
        yield cancel
    finally:
        signal.signal(signal.SIGINT, before)
