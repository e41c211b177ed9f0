"""Finding a column by the name that a user typed."""

import unicodedata
from collections.abc import Sequence


def name_key(name: str) -> str:
    """Names are the same whatever their case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class Names:
    """Finds a column by its exact name, or else by the only one in another case or spacing."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.exact: dict[str, list[int]] = {}
        self.loose: dict[str, list[int]] = {}
        for place, name in enumerate(names):
            self.exact.setdefault(name, []).append(place)
            self.loose.setdefault(name_key(name), []).append(place)

    def find(self, wanted: str) -> int:
        matches = self.exact.get(wanted) or self.loose.get(name_key(wanted))
        if not matches:
            shown = ", ".join(repr(name[:40]) for name in self.names[:30]) + ", ..." * (
                len(self.names) > 30
            )
            raise ValueError(f"it has no column {wanted!r}; its columns are {shown}")
        if len(matches) > 1:
            raise ValueError(f"it has {len(matches)} columns named {wanted!r}")
        return matches[0]
