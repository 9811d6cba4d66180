"""The usual names of a dataset's splits, for folders and for arrays."""

import re
from functools import lru_cache

_ROLES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing", "holdout", "heldout"), "test"),
}
_FILLERS = ("set", "dataset", "data", "images", "image", "imgs", "img", "split")
_JOINED = re.compile(f"({'|'.join(_ROLES)})(?:{'|'.join(_FILLERS)})?")


@lru_cache(4096)
def role_of(name: str) -> tuple[str, str]:
    """`train`, `val`, `test` or nothing, and the name's other words: `seg_Training_set` gives (`train`, `seg`)."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+|[^\W_]", name)]
    role, rest = "", []
    for word in words:
        if not role and (match := _JOINED.fullmatch(word)):
            role = _ROLES[match[1]]
        elif word not in _FILLERS:
            rest.append(word)
    return role, " ".join(rest)
