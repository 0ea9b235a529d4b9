"""Who may reach the app, and as whom."""

from vlmchat.hosting.access import Access
from vlmchat.hosting.guard import Guard

__all__ = ["Access", "Guard"]
