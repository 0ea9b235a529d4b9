"""A model on another server, reached through OpenAI's chat protocol. Nothing here imports torch."""

from vlmchat.backends.remote.backend import RemoteBackend

__all__ = ["RemoteBackend"]
