"""`duplicates`: the groups of copies in a store, and the stored copies of other images."""

from collections.abc import Iterator, Mapping
from functools import lru_cache

from streampca.errors import check_choice
from streampca.pictures import Tile
from streampca.pictures.contact_sheets import thumbnail
from streampca.recognition.copies import candidates
from streampca.recognition.copies.asked import query_batches
from streampca.recognition.copies.comparing import SAME, Comparer, Match
from streampca.recognition.copies.discard import DiscardList
from streampca.recognition.copies.groups import connected, split
from streampca.recognition.copies.keepers import RULES, Facts, plain_facts, preference, ranked
from streampca.recognition.copies.records import Group, Member
from streampca.recognition.duplicates.near_groups import near_groups
from streampca.runtime.compute import Compute
from streampca.search.sheet import Sheet, stored_pictures
from streampca.sources import Queries
from streampca.store import Snapshot
from streampca.store.displays import pixel_display

_N_GROUPS_DRAWN, _N_MEMBERS_DRAWN = 100, 10
_MEMBER_BYTES, _GROUP_BYTES = 350, 500  # Of the answer, with names of about 60 letters.


def duplicates(
    snapshot: Snapshot,
    compute: Compute,
    threshold: float | None = None,
    keep: str = "largest",
    sheet: Sheet | None = None,
    discard: DiscardList | None = None,
) -> list[Group]:
    """Every group, largest first. With a `threshold`, they are those of raw pixel differences."""
    _check(snapshot, keep)
    comparer = Comparer(snapshot, compute)
    if threshold is None:
        groups = list(_copies(snapshot, compute, comparer, keep))
    else:
        groups = list(_near(snapshot, compute, threshold, keep))
    groups.sort(key=lambda group: (-len(group.positions), min(group.positions)))
    if sheet:
        _draw(sheet, snapshot, groups, [])
    return discard.write(snapshot, compute, groups, comparer.facts, keep) if discard else groups


def copies_of(
    snapshot: Snapshot, queries: Queries, compute: Compute, keep: str, sheet: Sheet | None = None
) -> list[Group]:
    """A group for each query that has a copy in the store, in the queries' order."""
    _check(snapshot, keep)
    groups: list[Group] = []
    tiles: list[Tile] = []
    comparer, recipe = Comparer(snapshot, compute), snapshot.recipe
    # Signatures last as long as their snapshot, and an archive keeps its own outside the budget.
    searched = snapshot.changed()
    for rows, asked in query_batches(queries, recipe.row_bytes):
        found: dict[int, dict[int, Match]] = {}
        pairs = candidates.for_queries(searched, compute, rows)
        for (row, position), match in comparer.with_queries(asked, pairs).items():
            found.setdefault(row, {})[position] = match
        for row, matches in sorted(found.items()):
            order = ranked(list(matches), comparer.facts, keep)
            groups.append(
                group_of({p: matches[p] for p in order}, comparer.facts, asked[row].origin.name)
            )
            if sheet and len(tiles) < _N_GROUPS_DRAWN:
                picture = thumbnail(pixel_display(snapshot).picture(rows[row]), recipe)
                tiles.append(Tile(picture, f"{asked[row].origin.name}\nquery"))
    if sheet:
        _draw(sheet, snapshot, groups, tiles)
    return groups


def _check(snapshot: Snapshot, keep: str) -> None:
    check_choice("--keep", keep, RULES)
    if not snapshot.n_images:
        raise snapshot.empty()


def _copies(snapshot: Snapshot, compute: Compute, comparer: Comparer, keep: str) -> Iterator[Group]:
    matches = comparer.proposed(candidates.among_stored(snapshot, compute))
    matches |= {(right, left): match for (left, right), match in matches.items()}
    neighbors: dict[int, list[int]] = {}
    for left, right in matches:
        neighbors.setdefault(left, []).append(right)
    facts = comparer.facts
    sets = (ranked(one, facts, keep) for one in connected(snapshot.commit.n_rows, list(matches)))
    for keeper, members in split(sets, neighbors, matches, comparer):
        own = SAME._replace(is_confirmed=facts[keeper].is_in_reach)
        yield group_of({keeper: own} | members, facts)


def _near(snapshot: Snapshot, compute: Compute, threshold: float, keep: str) -> Iterator[Group]:
    groups = near_groups(snapshot, compute, threshold)
    n_bytes = sum(map(len, groups)) * _MEMBER_BYTES + len(groups) * _GROUP_BYTES
    compute.local.allow("Listing the groups", lambda _: n_bytes)
    shared = lru_cache(16)(lambda key: key)  # An array's rows all have one preference.
    for positions in groups:
        found = sorted(
            (shared(preference(facts, keep)), position, _member(facts, None, False))
            for position, facts in plain_facts(snapshot, positions)
        )
        members, order = [one[2] for one in found], [one[1] for one in found]
        yield Group.of(members, order, threshold=float(threshold))


def group_of(
    matches: Mapping[int, Match], facts: Mapping[int, Facts], query: str | None = None
) -> Group:
    members = [_member(facts[p], m.similarity, m.is_confirmed) for p, m in matches.items()]
    return Group.of(members, list(matches), query)


def _member(facts: Facts, similarity: float | None, is_confirmed: bool) -> Member:
    return Member(facts.name, similarity, is_confirmed, facts.width, facts.height, facts.n_bytes)


def _draw(sheet: Sheet, snapshot: Snapshot, groups: list[Group], queries: list[Tile]) -> None:
    """A row for each of the first groups, led by its query if it has one."""
    groups = groups[:_N_GROUPS_DRAWN]
    lengths = [min(len(group.names), _N_MEMBERS_DRAWN) + bool(queries) for group in groups]
    sheet.allow(snapshot, lengths)
    rows = []
    for number, group in enumerate(groups):
        members = enumerate(group.members[:_N_MEMBERS_DRAWN])
        captions = [f"{one.name}\n{group.role(place)} {one.size}" for place, one in members]
        if n_more := len(group.names) - len(captions):
            captions[-1] += f"\nand {n_more:,} more"
        stored = stored_pictures(snapshot, group.positions[:_N_MEMBERS_DRAWN])
        small = (thumbnail(picture, snapshot.recipe) for picture in stored)
        rows.append([*queries[number : number + 1], *map(Tile, small, captions)])
    sheet.save(snapshot, rows)
