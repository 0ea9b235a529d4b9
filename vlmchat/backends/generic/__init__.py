"""Any model that transformers can chat with about images, run by its `generate`."""

from vlmchat.backends.generic.backend import GenericBackend

__all__ = ["GenericBackend"]
