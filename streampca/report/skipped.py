"""The files that ingests could not read, from the store's log."""

from streampca.ingest.known import with_counts
from streampca.ingest.tally import MAX_RECORDED
from streampca.maintenance.history import history
from streampca.pictures.markup import Markup, table, tag
from streampca.sources import Part
from streampca.store import Snapshot

_MAX_SHOWN = 200


def skipped_files(snapshot: Snapshot) -> Markup:
    """Each name once, with its latest reason, newest first."""
    reasons: dict[str, tuple[str, str]] = {}
    is_cut = False
    for version in reversed(history(snapshot.store)[: snapshot.commit.version]):
        listed = version.summary.get("skipped", [])
        is_cut |= version.summary.get("n_skipped", 0) > len(listed)
        for one in listed:
            reasons.setdefault(one["name"], (one["reason"], version.time[:10]))
    if not reasons:
        return tag("p", "The log records no skipped file.")
    parts = (Part(name, 0, "image", 0) for name in list(reasons)[:_MAX_SHOWN])
    rows = [
        (part.name, *reasons[part.name], "yes" if n_stored else "no")
        for part, n_stored, _ in with_counts(snapshot, parts)
    ]
    note = f"{len(rows):,} of the {len(reasons):,} in the log."
    if is_cut:
        note += f" There were more: one commit records at most {MAX_RECORDED}."
    return tag("div", tag("p", note), table(("File", "Reason", "Date", "In the store now"), rows))
