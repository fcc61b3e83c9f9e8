"""The file in which a study keeps its results as they come. docs/planning.md has the format."""

import hashlib
import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from mptkit.api.scenario import Scenario
from mptkit.errors import InputError
from mptkit.formats.journal import read_journal
from mptkit.model.plain import to_plain
from mptkit.present import numbers
from mptkit.simulation.study import Record, Study
from mptkit.simulation.world import World
from mptkit.version import __version__

KIND = "mptkit study"
FORMAT_VERSION = 1


def describe_study(study: Study) -> dict[str, Any]:
    """Its fingerprint covers all that the results depend on; of a function, its first 100 data sets."""
    scenarios = {n: Scenario._of(g).to_dict() for n, g in study.generators.items() if isinstance(g, World)}
    models = [(to_plain(model.spec), shared) for model, shared in study.models.values()]
    models += [(to_plain(generator.base.spec), ()) for generator in study.generators.values()]
    sizes = {name: 1 if name in scenarios else 100 for name in study.generators}
    first = [study.sample((name, 0, size))[0].counts.tobytes() for name, size in sizes.items()]
    names = {"generators": list(study.generators), "models": list(study.models)}
    fingerprint = hashlib.sha256(repr((names, scenarios, models, first, study[2:])).encode()).hexdigest()
    settings = {key: getattr(study, key) for key in ("method", "replicates", "level", "seed")}
    identity = {
        "format": KIND,
        "format_version": FORMAT_VERSION,
        "fingerprint": fingerprint,
        "version": __version__,
    }
    return {**identity, **names, **settings, "scenarios": scenarios}


def temporary_path(header: Mapping[str, Any]) -> Path | None:
    """None where no folder can be written."""
    folder = Path(platformdirs.user_cache_dir("mptkit", appauthor=False), "studies")
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{header['version']}-{header['fingerprint'][:32]}.jsonl"
        path.touch()
        return path
    return None


def resume(path: Path, header: Mapping[str, Any]) -> dict[tuple[Any, ...], Record]:
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return {}
    old, lines = read_journal(path, KIND, FORMAT_VERSION)
    if old.get("fingerprint") != header["fingerprint"]:
        raise InputError(f"{path} holds another study, and is left as it is; name a new file")
    done = by_task(lines)
    size = numbers.count(sum(record["size"] for record in done.values()), "data set")
    logging.getLogger("mptkit").warning("Note: going on from %s in %s.", size, path)
    return done


def by_task(lines: list[Record]) -> dict[tuple[Any, ...], Record]:
    return {
        (line["generator"], line["first"]): line
        for line in lines
        if {"generator", "first", "size", "fits"} <= line.keys()
    }
