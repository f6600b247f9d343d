"""Work that the tests would repeat thousands of times, and that none of them is about."""

import copy
import ctypes
import gc
import os
import pickle
import re
import sys
from dataclasses import replace
from hashlib import sha256
from importlib.metadata import version
from itertools import takewhile
from pathlib import Path

import forking
import torch
from cloudpickle import cloudpickle
from hydra._internal import config_loader_impl, defaults_list
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import flag_override
from PIL import Image

from visionrig.config import tree
from visionrig.config.options import CONF
from visionrig.model_names import DINOV2_SMALL
from visionrig.runs.provenance import git_state
from visionrig.viz import page

_KNOWS_HYDRA = version("hydra-core").startswith("1.3.")  # Under any other, configs take their full time.
DRAWING = (
    "viz.charts.curves",
    "viz.preview.samples",
    "viz.charts.confusion_matrix",
    "viz.charts.reliability",
    "viz.charts.accuracy_matrix",
    "viz.charts.precision_recall",
    "viz.charts.predicted_against_true",
    "viz.sheets.gallery_sheet",
)


def leave_pictures_blank(patch):
    for name in DRAWING:
        patch.setattr(f"visionrig.{name}", lambda *_: Image.new("RGB", (1, 1)))
    patch.setitem(page._TEMPLATES.filters, "embedded", lambda picture, side: "data:,")
    forking.leave_plots_out(patch)


def made_in_python(paths):
    """Those of these options that `visionrig.run` has made of classes and dicts."""
    store = ConfigStore.instance().repo
    found = (
        store.get(group, {}).get(f"{name}.yaml")
        for group, _, name in (each.partition("/") for each in paths if "hydra" not in each)
    )
    return [each.node for each in found if each]


def remember_composed_options(patch):
    """Hydra reads and merges the same built-in files for every run, and in every process."""
    if not _KNOWS_HYDRA:
        return
    load, merge = ConfigRepository.load_config, ConfigLoaderImpl._compose_config_from_defaults_list
    kept = Path(os.environ["COMPOSED_OPTIONS"])

    def remembered(key, repository, make):
        # A test may edit the files in its own folder, so their text is part of the key.
        folders = [
            each.path
            for each in repository.get_sources()
            if each.scheme() == "file" and each.path != str(CONF)
        ]
        paths = [key] if isinstance(key, str) else [path for path, _ in key]
        files = (Path(folder, f"{path.removesuffix('.yaml')}.yaml") for folder in folders for path in paths)
        key = (
            str(CONF),
            key,
            repr(made_in_python(paths)),
            tuple((file, file.read_bytes()) for file in files if file.is_file()),
        )
        if not (file := kept / sha256(repr(key).encode()).hexdigest()).exists():
            (partial := file.with_suffix(f".{os.getpid()}")).write_bytes(pickle.dumps(make()))
            partial.replace(file)
        return pickle.loads(file.read_bytes())

    def loading(repository, config_path):
        return remembered(config_path, repository, lambda: load(repository, config_path))

    def merging(loader, defaults, repo):
        def merged(some, make):
            return remembered(tuple((each.config_path, each.package) for each in some), repo, make)

        def onto_hydras_own():
            hydras = list(takewhile(lambda each: each.config_path.startswith("hydra/"), defaults))
            config = merged(hydras, lambda: merge(loader, hydras, repo))
            with flag_override(config, "no_deepcopy_set_nodes", True):
                config.merge_with(merge(loader, defaults[len(hydras) :], repo))
            return config

        return merged(defaults, onto_hydras_own)

    def only_if_used(overrides, defaults, self_added):
        """Half of Hydra's time goes into this map, which only a `${…}` in a defaults list needs."""
        return (
            choices_map(overrides, defaults, self_added)
            if any(each.is_interpolation() for each in defaults)
            else None
        )

    choices_map = defaults_list._create_interpolation_map
    patch.setattr(defaults_list, "_create_interpolation_map", only_if_used)
    patch.setattr(ConfigRepository, "__deepcopy__", lambda self, memo: copy.copy(self), raising=False)
    patch.setattr(ConfigRepository, "load_config", loading)
    patch.setattr(ConfigLoaderImpl, "_compose_config_from_defaults_list", merging)


def remember_parsing(patch):
    """Most runs have the same overrides, the same options and the same `${…}`."""
    if not _KNOWS_HYDRA:
        return
    parse, list_defaults, resolve = (
        OverridesParser.parse_rule,
        defaults_list.create_defaults_list,
        tree._resolve,
    )
    kept = {}

    def remembered(key, make):
        if key not in kept:
            kept[key] = pickle.dumps(make())
        return pickle.loads(kept[key])

    def parsing(parser, text, rule):
        if "(" in text:  # A function such as `shuffle` may give something else each time.
            return parse(parser, text, rule)
        return remembered((text, rule), lambda: parse(parser, text, rule))

    def listing(repo, config_name, overrides_list, **options):
        overrides = defaults_list.Overrides(repo=repo, overrides_list=overrides_list)
        chosen = [each for each in overrides_list if not any(each is it for it in overrides.config_overrides)]
        lines = tuple(each.input_line for each in chosen)
        folders = {each.path for each in repo.get_sources() if each.scheme() == "file"}
        if folders != {str(CONF)} or made_in_python(line.lstrip("+").replace("=", "/") for line in lines):
            return list_defaults(repo, config_name, overrides_list, **options)
        key = config_name, lines, *options.values()
        found = remembered(key, lambda: list_defaults(repo, config_name, chosen, **options))
        return replace(found, config_overrides=overrides.config_overrides)

    def resolving(sections, section):
        text = repr(sections)
        if re.search(r"\$\{(?!visionrig\.(?!folder)|oc\.env:VISION_DATA|oc\.select)[\w.]+:", text):
            return resolve(sections, section)
        key = text, section, os.environ.get("VISION_DATA"), os.environ.get("XDG_CACHE_HOME")
        return remembered(key, lambda: resolve(sections, section))

    patch.setattr(OverridesParser, "parse_rule", parsing)
    patch.setattr(config_loader_impl, "create_defaults_list", listing)
    patch.setattr(tree, "_resolve", resolving)


def skip_syncing(patch):
    """Waiting for the disk matters only when the power fails. A killed process loses nothing without it."""
    patch.setattr(os, "fsync", lambda descriptor: None)


def skip_git_outside_a_repository(patch):
    patch.setattr(
        "visionrig.lifecycle.start.git_state", lambda: git_state() if Path(".git").exists() else None
    )


def skip_searching_modules(patch):
    """cloudpickle would look for each method of Hydra's plug-ins in all of the thousands of modules."""
    patch.setattr(cloudpickle, "_whichmodule", lambda each, name: getattr(each, "__module__", None))


def shrink_dinov2(patch):
    """DINOv2 becomes a tiny transformer with fixed random weights, unless a test sets REAL_WEIGHTS."""
    import timm

    create_model = timm.create_model

    def create_tiny(name, pretrained=False, **arguments):
        if name != DINOV2_SMALL or os.environ.get("REAL_WEIGHTS"):
            return create_model(name, pretrained, **arguments)
        tiny = {"embed_dim": 16, "depth": 4, "num_heads": 2, "init_values": 1.0}
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return create_model(name, **arguments | tiny)

    patch.setattr(timm, "create_model", create_tiny)


def take_all(patch):
    shrink_dinov2(patch)
    # An untrained detector would give a hundred objects for each image, each with its mask or its points.
    patch.setattr("visionrig.models.vit_detector.MOST_GUESSES", 12)
    remember_composed_options(patch)
    remember_parsing(patch)
    skip_syncing(patch)
    skip_git_outside_a_repository(patch)
    skip_searching_modules(patch)


def shed_memory():
    """A small process forks quicker, and a child does not copy the pages of objects that are frozen."""
    gc.collect()
    gc.freeze()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
