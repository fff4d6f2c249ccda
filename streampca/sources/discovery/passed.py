"""What a listing passed over, and what the user should hear of it."""

from collections import Counter
from dataclasses import dataclass, field

from streampca.sources.kinds import unread_kind


@dataclass
class PassedOver:
    n_videos: int = 0  # Those that lie in folders, where they were not asked for.
    unread: Counter[str] = field(default_factory=Counter)  # Files by their kind's name.

    def add(self, name: str) -> None:
        if kind := unread_kind(name):
            self.unread[kind] += 1

    def notes(self) -> list[str]:
        notes = [
            f"{_counted(n, f'{kind} file')} ignored, as that kind is not read."
            for kind, n in self.unread.items()
        ]
        if self.n_videos:
            notes.append(
                f"{_counted(self.n_videos, 'video')} ignored. Give --videos to read those that "
                "lie in folders."
            )
        return notes


def _counted(count: int, noun: str) -> str:
    return f"1 {noun} was" if count == 1 else f"{count:,} {noun}s were"
