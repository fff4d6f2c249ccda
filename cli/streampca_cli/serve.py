"""Commands that show an archive in a browser."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

import click

import streampca
from streampca.runtime import budget
from streampca_cli import option
from streampca_cli.option import COUNT, PATH, store_command
from streampca_cli.output import say, show_json


@store_command(
    option.typed("-o --output", "FILE", PATH, "The HTML file to write.", default="report.html"),
    option.force,
    reads=True,
)
def report(archive: streampca.Archive, output: str, force: bool) -> None:
    """Write one self-contained HTML page about a store.

    \b
    Example:
      streampca report faces.zarr -o report.html
    """
    archive.report(output, force=force)
    say(f"Wrote {output}.")
    show_json([{"path": output}])


@store_command(
    option.typed(
        "--host",
        "ADDRESS",
        str,
        "Where to listen. Anything but loopback needs a token.",
        default="127.0.0.1",
    ),
    option.typed("--port", "PORT", click.IntRange(0, 65535), "0 takes a free one.", default=8000),
    option.flag("--writable", "Accept new images at POST /api/images."),
    click.option(
        "--token",
        metavar="SECRET",
        help="Require this bearer token. Prefer the variable STREAMPCA_TOKEN: other users of the "
        "machine can see a command line.",
    ),
    click.option(
        "--allow-host",
        "allow_hosts",
        multiple=True,
        metavar="NAME",
        help="Also answer to this host name. May be repeated.",
    ),
    option.parsed(
        "--max-upload upload_bytes",
        "SIZE",
        budget.parse_bytes,
        "The largest request.  [default: 100MB]",
    ),
    option.typed(
        "--max-pixels n_pixels", "N", COUNT, "The most pixels in one file.  [default: 134217728]"
    ),
    option.typed(
        "--max-requests n_requests", "N", COUNT, "Requests in hand at once.  [default: 128]"
    ),
    reads=True,
    embeds=True,
)
def serve(archive: streampca.Archive, writable: bool, **options: Any) -> None:
    """Serve an HTTP API, and a page to explore a store.

    \b
    Example:
      streampca serve faces.zarr --port 8000
      curl -F image=@who.jpg 'localhost:8000/api/match?n=5'
    """
    from streampca.service import Limits

    def announce(url: str) -> None:
        mode = "writable" if writable else "read-only"
        say(f"Serving {archive.store.name} ({mode}) at {url} Press Ctrl-C to stop.")
        show_json([{"url": url, "writable": writable}])

    given = {field.name: options.pop(field.name) for field in fields(Limits)}
    limits = Limits(**{name: value for name, value in given.items() if value is not None})
    archive.serve(writable=writable, limits=limits, on_ready=announce, **options)
