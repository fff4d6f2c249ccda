"""Commands that show an archive in a browser."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from streampca.runtime import budget
from streampca_cli.common import force_option, parsed, store_command
from streampca_cli.output import say, show_json

if TYPE_CHECKING:
    from streampca import Archive


@store_command(
    click.option(
        "-o",
        "--output",
        type=click.Path(),
        default="report.html",
        show_default=True,
        metavar="FILE",
        help="The HTML file to write.",
    ),
    force_option,
    reads=True,
)
def report(archive: Archive, output: str, force: bool, as_json: bool) -> None:
    """Write one self-contained HTML page about a store.

    \b
    Example:
      streampca report faces.zarr -o report.html
    """
    archive.report(output, force=force)
    say(f"Wrote {output}.")
    if as_json:
        show_json([{"path": output}])


@store_command(
    click.option(
        "--host",
        default="127.0.0.1",
        show_default=True,
        metavar="ADDRESS",
        help="Where to listen. Anything but loopback needs a token.",
    ),
    click.option(
        "--port",
        type=click.IntRange(0, 65535),
        default=8000,
        show_default=True,
        metavar="PORT",
        help="0 takes a free one.",
    ),
    click.option("--writable", is_flag=True, help="Accept new images at POST /api/images."),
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
    click.option(
        "--max-upload",
        "upload_bytes",
        metavar="SIZE",
        callback=parsed(budget.parse_bytes),
        help="The largest request.  [default: 100MB]",
    ),
    click.option(
        "--max-pixels",
        "n_pixels",
        type=click.IntRange(1),
        metavar="N",
        help="The most pixels in one file.  [default: 134217728]",
    ),
    click.option(
        "--max-requests",
        "n_requests",
        type=click.IntRange(1),
        metavar="N",
        help="Requests in hand at once.  [default: 128]",
    ),
    reads=True,
)
def serve(
    archive: Archive,
    host: str,
    port: int,
    writable: bool,
    token: str | None,
    allow_hosts: tuple[str, ...],
    as_json: bool,
    **limits: int | None,
) -> None:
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
        if as_json:
            show_json([{"url": url, "writable": writable}])

    archive.serve(
        host,
        port,
        writable=writable,
        token=token,
        allow_hosts=allow_hosts,
        limits=Limits(**{name: value for name, value in limits.items() if value is not None}),
        on_ready=announce,
    )
