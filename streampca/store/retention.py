"""Which earlier versions stay readable, so that a store stays small without anyone's care."""

from dataclasses import replace

from streampca.store.commit import Commit

RECENT = 20
PINNED = 20
_LEAST_RECENT = 6
_SMALL_BYTES = 32 << 20


def _n_recent(state: Commit) -> int:
    """Fewer where old models would take more room than a tenth of the images."""
    if state.model is None or state.recipe is None:
        return RECENT
    room_bytes = max(_SMALL_BYTES, state.n_rows * state.recipe.row_bytes // 10)
    return max(_LEAST_RECENT, min(RECENT, room_bytes // state.model.directions_bytes))


def apply(base: Commit, state: Commit, *, pin: bool) -> Commit:
    """`state` with the history that it keeps. With `pin`, `base` outlasts the recent versions."""
    if not base.version:
        return state
    kept = (*base.kept, base.version)
    pinned = (*base.pinned, base.version)[-PINNED:] if pin else base.pinned
    recent = _n_recent(state)
    wanted = sorted({*kept[-recent:], *pinned})
    # Expiry reads every kept commit, so it waits until there are several to drop.
    if len(kept) - len(wanted) >= recent // 2:
        kept = tuple(wanted)
    return replace(state, kept=kept, pinned=pinned)
