"""What the readers of published files share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from visionrig.errors import UserError

DIGITS = tuple("0123456789")


@contextmanager
def parsing(path: Path, layout: str) -> Iterator[None]:
    """Turn whatever a parser raises on a damaged file into one message."""
    try:
        yield
    except UserError:
        raise
    except FileNotFoundError:
        raise UserError(
            f"{path} is missing. Put it back, or delete its folder to download it again."
        ) from None
    except Exception as error:
        raise UserError(
            f"{path} is damaged, or is not {layout}: {error or type(error).__name__}. "
            "Replace it with a good copy."
        ) from None
