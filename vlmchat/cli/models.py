"""`vlmchat models`: the catalogue and what is downloaded, and fetching or removing a model."""

from __future__ import annotations

import argparse
import sys
from dataclasses import asdict

from vlmchat.backends.choose import default_model
from vlmchat.cli.options import from_environment
from vlmchat.cli.terminal import print_json, printable, progress_line, say
from vlmchat.core.errors import InputError, VlmchatError
from vlmchat.core.settings import CHOICES, Settings
from vlmchat.models import catalog, downloads, hardware, hub
from vlmchat.models.hardware import GIB
from vlmchat.runtime import library

_HEADINGS = ("Model", "Size", "Memory", "On this machine", "Downloaded")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", nargs="?", default="list", choices=("list", "get", "remove"), help="(default: list)")
    add("name", nargs="?", metavar="NAME", help="a Hub id; without one, get takes this machine's default")
    add("-y", "--yes", action="store_true", help="remove without asking")
    add("--device", default=from_environment("--device", "auto"), choices=CHOICES["device"], help="judge for this one")
    add("--json", action="store_true", help="print one JSON object on standard output")


def run(args: argparse.Namespace) -> int:
    {"list": _list, "get": _get, "remove": _remove}[args.action](args)
    return 0


def _list(args: argparse.Namespace) -> None:
    if args.name:
        raise InputError(
            "list takes no name. `vlmchat models` shows every id, and `vlmchat models get ID` fetches one."
        )
    machine = hardware.detect(Settings(device=args.device).device)
    default, listings = default_model(machine)[0], library.listings(machine)
    if args.json:
        return print_json({"default": default, "cache": str(hub.cache_root()), "models": list(map(asdict, listings))})
    rows = [_HEADINGS, *(_row(listing, default) for listing in listings)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (format(cell, f"{side}{width}") for cell, side, width in zip(row, "<>><<", widths, strict=True))
        print(printable("  ".join(cells).rstrip()))
    total = hub.amount(sum(listing.on_disk for listing in listings))
    memory = f"{machine.total_memory / GIB:.1f} GiB of memory"
    print(f"\n{machine.name} has {memory}. Downloads take {total} in {hub.cache_root()}.")


def _row(listing: library.Listing, default: str) -> tuple[str, ...]:
    here = hub.amount(listing.on_disk) + ("" if listing.downloaded else ", incomplete") if listing.on_disk else ""
    if listing.size is None or listing.memory is None:
        return listing.id, "", "", "", here
    verdict = "too large" if not listing.fits else "slow" if listing.slow else "fits"
    verdict += ", the default" if listing.id == default else ""
    return listing.id, f"{listing.size / 1e9:.1f} GB", f"{listing.memory / GIB:.1f} GiB", verdict, here


def _get(args: argparse.Namespace) -> None:
    machine = hardware.detect(Settings(device=args.device).device)
    name = args.name or default_model(machine)[0]
    if any(entry.id == name and not entry.fits for entry in catalog.entries(machine)):
        say(f"{name} is too large to run on {machine.name}. It is downloaded all the same; Ctrl+C stops that.")
    with progress_line(name) as show:
        library.fetch(name, show)
    size = downloads.size_of(name)
    if args.json:
        return print_json({"id": name, "bytes": size})
    print(f"{name} is downloaded, and takes {hub.amount(size)}.")


def _remove(args: argparse.Namespace) -> None:
    if not args.name:
        raise InputError("Name the model to remove. `vlmchat models` lists those that are downloaded.")
    size = hub.amount(downloads.removable(args.name).size)
    if not args.yes:
        if not sys.stdin.isatty():
            raise InputError(f"Removing {args.name} ({size}) needs a yes, and there is no terminal to ask. Add --yes.")
        say(f"Remove {args.name} ({size}) from {hub.cache_root()}? Other programs may use it too. [y/N]")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise VlmchatError("Nothing was removed.")
    removed = downloads.remove(args.name)
    if args.json:
        return print_json({"id": removed.id, "bytes": removed.size})
    print(f"Removed {removed.id} ({hub.amount(removed.size)}).")
