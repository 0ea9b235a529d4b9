"""A stand-in model with a real meter and scripted replies."""

import threading
import time

from vlmchat.backends.base import Backend, Usage
from vlmchat.model import Model
from vlmchat.types import Delta


class ScriptedBackend(Backend):
    """`script` is a reply, an exception, or a function from the request to either. A token is `width` characters."""

    name = "scripted"

    def __init__(self, prompter, script="A reply.", *, context=None, delay=0.0, width=4, scores=None):
        self.prompter = prompter
        self.context = context or prompter.context
        self.script, self.delay, self.width, self.scores = script, delay, width, scores
        self.requests = []
        self.running = 0
        self.emitted = 0
        self._counting = threading.Lock()

    def load(self, on_progress):
        pass

    def generate(self, request):
        self.requests.append(request)
        self._count(1)
        try:
            reply = self.script(request) if callable(self.script) else self.script
            if isinstance(reply, Exception):
                raise reply
            pieces = [reply[start : start + self.width] for start in range(0, len(reply), self.width)]
            started = time.monotonic()
            for index, piece in enumerate(pieces[: request.sampling.max_tokens], 1):
                if request.cancel.wait(max(0.0, started + index * self.delay - time.monotonic())):
                    yield Usage(finish_reason="cancelled")
                    return
                self.emitted += 1
                yield Delta(piece)
            yield Usage(finish_reason="length" if len(pieces) > request.sampling.max_tokens else "stop")
        finally:
            self._count(-1)

    def score(self, request, choices):
        self.requests.append(request)
        return self.scores(request, choices)

    def _count(self, change):
        with self._counting:
            self.running += change


def scripted_model(prompter, script="A reply.", **options):
    return Model(ScriptedBackend(prompter, script, **options))
