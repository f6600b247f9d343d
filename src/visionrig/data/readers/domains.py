"""Sets that hold the same classes in several domains, of which a run reads one."""

from collections.abc import Sequence

from visionrig.data.imageset import ImageSet
from visionrig.data.readers.folder import folder
from visionrig.data.readers.lists import lists
from visionrig.data.readers.tree import existing_folder


def office(
    root: str, domain: str, classes: Sequence[str | int] | None = None, skip_unreadable: bool = False
) -> ImageSet:
    """`DOMAIN/CLASS/`, or Office-31's `DOMAIN/images/CLASS/`."""
    return folder(
        str(existing_folder(existing_folder(root) / domain, "dataset.domain")), classes, skip_unreadable
    )


def imageclef(
    root: str, domain: str, classes: Sequence[str | int] | None = None, skip_unreadable: bool = False
) -> ImageSet:
    """Images in `DOMAIN/`, labelled by `list/DOMAINList.txt`."""
    existing_folder(existing_folder(root) / domain, "dataset.domain")
    return lists(root, f"list/{domain}List.txt", classes=classes, skip_unreadable=skip_unreadable)
