"""Files as people have them: in wrappers, with links and clutter, under other names, in any encoding."""

import io
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from itertools import chain, takewhile
from operator import eq
from pathlib import Path
from typing import TypeVar
from unicodedata import normalize
from urllib.parse import unquote

import charset_normalizer
from natsort import natsort_keygen

from visionrig.data.imageset import ALL_PARTS, PARTS
from visionrig.data.stores.archives import through_archives
from visionrig.data.stores.decode import SUFFIXES
from visionrig.data.stores.values import is_dicom
from visionrig.errors import UserError, indented, suggest

T = TypeVar("T")

_CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found"}
_PART = re.compile(r"(?:ilsvrc2012_img_)?(train|val|test)(?:ing|id|idation)?(?:_data|\d{4})?")
_OTHER_WORDS = {"dev": "val", "eval": "test", "evaluation": "test"}
_NO_SUFFIX = re.compile(r"(?!DICOMDIR)[^.]+(\.\d+)*")
_SAMPLE = 100  # names that show where a list's paths start
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio's
_is_file = os.path.isfile  # A Path for each of a million rows is slow.
natural_order = natsort_keygen()


def read_text(path: str | Path) -> str:
    try:
        data = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    decodings = charset_normalizer.from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1)
    # In a short file, the library's ranking may prefer garbled Windows-1252 to valid UTF-8.
    text = min(decodings, key=lambda decoding: decoding.encoding == "cp1252", default=None)
    if text is None or "\0" in str(text):
        raise UserError(f"{path} is not a text file. Save it as CSV or plain text, in UTF-8.")
    return str(text)


def read_typed_lines(path: Path) -> list[str]:
    """With their ends, as line feeds. The fence that comes along with pasted Markdown leaves blank lines."""
    lines = io.StringIO(read_text(path), newline=None).readlines()
    return ["\n" if line.startswith("```") else line for line in lines]


def read_lines(path: str | Path) -> list[str]:
    """Without blank ones, and without the spaces around each."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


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


def part_named(name: str) -> str | None:
    """The part that a name such as `Training`, `valid`, `test_data` or `train2017` stands for."""
    match = _PART.fullmatch(name.lower())
    return match[1] if match else None


def part_in(name: str) -> str | None:
    """The part that some word of a name stands for, as in `seg_train`, `labels-val` or `TestImages`."""
    if whole := part_named(name):
        return whole
    found = {part_named(word) or _OTHER_WORDS.get(word) for word in words(name)} - {None}
    return found.pop() if len(found) == 1 else None


def words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]


def group_by_part(items: Iterable[tuple[str | None, T]]) -> dict[str, list[T]]:
    """In the parts' order. An item of no part is dropped."""
    groups = defaultdict(list)
    for part, item in items:
        groups[part].append(item)
    return {part: groups[part] for part in ALL_PARTS if part in groups}


def existing_folder(path: str | Path, key: str = "dataset.root") -> Path:
    """An archive counts as the folder that it unpacks to."""
    folder = through_archives(path)
    if folder.is_file():
        raise UserError(f"{key} must be a folder, but {folder} is a file.")
    if not folder.is_dir():
        siblings = [sibling.name for sibling in subfolders(folder.parent)] if folder.parent.is_dir() else []
        hint = suggest(folder.name, siblings)
        raise UserError(f"{key}: there is no folder {folder}. {hint if hint.endswith('?') else ''}".strip())
    return folder


def through_wrappers(folder: Path) -> Iterator[Path]:
    """The folder, and then each lone folder inside the last, as unzipping leaves them."""
    seen = set()
    inner = [folder]
    while len(inner) == 1 and inner[0].resolve() not in seen:
        seen.add(inner[0].resolve())
        yield inner[0]
        inner = subfolders(inner[0])


def folder_holding(root: str, name: str) -> Path:
    """The folder in or below `root` that has an entry of this name."""
    top = existing_folder(root)
    for folder in chain(through_wrappers(top), subfolders(top)):
        if (folder / name).exists():
            return folder
    raise UserError(f"dataset.root: {top} has no {name}.")


def _scan(folder: str | Path, endings: tuple[str, ...] = ()) -> tuple[list[str], list[str]]:
    """The paths of a folder's subfolders, and of its files that have these endings."""
    try:
        with os.scandir(folder) as scan:
            entries = [entry for entry in scan if entry.name[0] != "." and entry.name.lower() not in _CLUTTER]
    except OSError as error:
        raise UserError(f"Cannot list {folder}: {error.strerror}.") from None
    files = [entry.path for entry in entries if entry.name.lower().endswith(endings) and not entry.is_dir()]
    if endings is SUFFIXES and len(files) < len(entries):
        files += _further_images([entry for entry in entries if not entry.is_dir()], has_others=bool(files))
    return [entry.path for entry in entries if entry.is_dir()], files


def _further_images(entries: Sequence[os.DirEntry], has_others: bool) -> list[str]:
    """Scanners name their files by a bare number. An array beside images is about those, and is not one."""
    found = [entry.path for entry in entries if entry.name.lower().endswith(".npy") and not has_others]
    for entry in entries:
        if _NO_SUFFIX.fullmatch(entry.name) and entry.is_file():
            with suppress(OSError), Path(entry).open("rb") as file:
                if is_dicom(file.read(132)):
                    found.append(entry.path)
    return found


def _in_order(paths: Iterable[str]) -> list[str]:
    return sorted(paths, key=lambda path: (natural_order(path.rpartition(os.sep)[2]), path))


def subfolders(folder: str | Path) -> list[Path]:
    """In natural order, as are the listings below."""
    return list(map(Path, _in_order(_scan(folder)[0])))


def files_in(folder: str | Path, *endings: str) -> list[Path]:
    return list(map(Path, _in_order(_scan(folder, endings)[1])))


def any_files(
    folder: Path, endings: tuple[str, ...] = SUFFIXES, depth: int = 40, seen: set[Path] | None = None
) -> Iterator[str]:
    """As `image_files`, but sorted only by characters, and quicker for a few. `seen` gets the folders."""
    seen = set() if seen is None else seen

    def walk(folder: str, depth: int) -> Iterator[str]:
        real = Path(folder).resolve()
        if real not in seen:
            seen.add(real)
            inner, files = _scan(folder, endings)
            yield from sorted(files)
            for subfolder in sorted(inner) if depth else ():
                yield from walk(subfolder, depth - 1)

    return walk(str(folder), depth)


def has_files(folder: Path, endings: tuple[str, ...] = SUFFIXES, depth: int = 40) -> bool:
    return next(any_files(folder, endings, depth), None) is not None


def image_files(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[str]:
    """The images at any depth. A link back to a folder that is being walked is not followed."""
    real = folder.resolve()
    if real not in above:
        inner, files = _scan(folder, SUFFIXES)
        yield from _in_order(files)
        for subfolder in _in_order(inner):
            yield from image_files(Path(subfolder), above | {real})


def files_below(top: Path) -> Iterator[str]:
    """Every file at any depth. Links are followed, but no folder is entered twice."""
    seen = set()
    for parent, inner, names in os.walk(top, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            inner.clear()
        else:
            seen.add(real)
            yield from (f"{parent}/{name}" for name in names)


def part_folders(top: Path) -> dict[str, Path]:
    """The subfolders that are named for a part, or differ only in that, as `seg_train` and `seg_test`."""
    found: dict[str, Path] = {}
    alike: dict[str, dict[str, Path]] = defaultdict(dict)
    for path in subfolders(top):
        if part := part_named(path.name):
            if part in found:
                raise UserError(f"{top} has both {found[part].name} and {path.name}. Keep one of them.")
            found[part] = path
        elif part := part_in(path.name):
            alike[" ".join(word for word in words(path.name) if not part_in(word))][part] = path
    whole = [folders for folders in alike.values() if "train" in folders and len(folders) > 1]
    if not found and len(whole) == 1:
        found = whole[0]
    return {part: found[part] for part in PARTS if part in found}


class Finder:
    """Finds the images that a table or an annotation file names, often by another path than they now have.

    It looks through the folders below `root` only once a name has not led to a file.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.folders: set[Path] = set()  # that it has looked through
        self._above = _split(f"{root}/")[0]

    def locate(
        self, names: Sequence[str], bases: Sequence[Path], source: object, hints: Sequence[str] = ()
    ) -> list[str]:
        """A path for each name, which may lack its suffix or its folders. That of a missing image is made up.

        Names start at the one of `bases` where most are found. If none is, they are matched by their ends.
        Of several files with one name, that whose folders have more of the `hints` is taken.
        """
        names = [name.replace("\\", "/") for name in names]
        base, is_right = _base_of(names, bases)
        paths = [os.path.normpath(os.path.join(base, name)) for name in names]  # noqa: PTH118
        claimed: dict[str, str] = {}
        for row, name in enumerate(names):
            if is_right and _is_file(paths[row]):
                continue
            found = self.matches(paths[row] if is_right else name, hints)
            if is_right:  # A missing cat/1.jpg may be cat/1.JPG or cat/images/1.jpg, but never dog/1.jpg.
                folder, stem, _ = _split(paths[row])
                places = (folder, stem), (f"{folder}/images", stem)
                found = [path for path in found if _split(path)[:2] in places]
            if len(found) > 1:
                raise UserError(
                    f"{source} names the image '{name}', which fits several files. Set dataset.root to the "
                    f"folder of the right one, or add that folder to the name.{indented(found, 4)}"
                )
            if found and claimed.setdefault(found[0], name) != name:
                raise UserError(
                    f"{source} names '{claimed[found[0]]}' and '{name}', which both fit {found[0]}."
                )
            paths[row] = found[0] if found else paths[row]
        return paths

    def count(self, names: Sequence[str], bases: Sequence[Path]) -> int:
        """How many different images the first few of these names lead to."""
        names = [name.replace("\\", "/") for name in names[:_SAMPLE] if name]
        base, is_right = _base_of(names, bases)
        return len({name for name in names if (_is_file(base / name) if is_right else self.matches(name))})

    def matches(self, name: str, hints: Sequence[str] = ()) -> list[str]:
        folder, stem, suffix = _split(name)
        found = self._by_stem.get(stem)
        if not found:
            from_url = unquote(name).replace("\\", "/").rpartition("?d=")[2].partition("?")[0]
            folder, stem, suffix = _split(from_url)
            found = self._by_stem.get(stem) or self._by_stem.get(_UPLOAD_PREFIX.sub("", stem))
        if not found and (number := re.fullmatch(r"0*(\d+)(\.0)?", stem)):  # A spreadsheet turns 007 into 7.
            found = self._by_number.get(number[1])
        if not found or len(found) == 1:
            return found or []
        fits = [
            (*_fit(own_folder.removeprefix(self._above), folder, tuple(hints)), own_suffix == suffix)
            for own_folder, _, own_suffix in map(_split, found)
        ]
        return [path for path, fit in zip(found, fits, strict=True) if fit == max(fits)]

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in any_files(self.root, seen=self.folders):
            found[_split(path)[1]].append(path)
        return found

    @cached_property
    def _by_number(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = defaultdict(list)
        for stem, paths in self._by_stem.items():
            if stem.isdigit():
                found[stem.lstrip("0") or "0"] += paths
        return found


def _base_of(names: Sequence[str], bases: Sequence[Path]) -> tuple[Path, bool]:
    counts = [sum(_is_file(os.path.join(base, name)) for name in names[:_SAMPLE]) for base in bases]  # noqa: PTH118
    return bases[counts.index(max(counts))], max(counts) > 0


def _split(path: str) -> tuple[str, str, str]:
    """The folder, the stem and any image suffix, in one case and with one spelling of each accent."""
    folder, _, name = normalize("NFKC", path).casefold().replace(os.sep, "/").rpartition("/")
    stem, _, suffix = name.rpartition(".")
    return (folder, stem, suffix) if name.endswith((*SUFFIXES, ".npy")) else (folder, name, "")


@lru_cache(maxsize=4096)
def _fit(folder: str, named: str, hints: tuple[str, ...]) -> tuple[int, ...]:
    """How many of its last folders are those in the name, and whether it has each hint among its last two."""
    own = folder.split("/")[::-1]
    shared = len(list(takewhile(bool, map(eq, own, named.split("/")[::-1]))))
    near = {*own[:2], *map(part_in, own[:2])}
    return shared, *(hint.casefold() in near for hint in hints), not re.search("mask|label|annot|seg", own[0])
