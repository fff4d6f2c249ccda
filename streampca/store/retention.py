"""Which earlier versions stay readable, so that a store stays small without anyone's care."""

from dataclasses import replace

from streampca.store.commit import Commit

RECENT = 20
PINNED = 20
_BATCH = 10  # Expiry reads every kept commit, so it waits until there are several to drop.


def apply(base: Commit, state: Commit, *, pin: bool) -> Commit:
    """`state` with the history that it keeps. A state that gave its history up keeps none."""
    if state.horizon_ms != base.horizon_ms or not base.version:
        return state
    kept = (*base.kept, base.version)
    pinned = (*base.pinned, base.version)[-PINNED:] if pin else base.pinned
    wanted = sorted({*kept[-RECENT:], *pinned})
    if len(kept) - len(wanted) >= _BATCH:
        kept = tuple(wanted)
    return replace(state, kept=kept, pinned=pinned)
