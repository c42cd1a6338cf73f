"""A sweep's folder, format version 1. Every write is atomic and made under a file lock."""

import collections
import contextlib
import functools
import itertools
import json
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from jaxtp._core.errors import JaxtpError
from jaxtp._core.progress import say
from jaxtp.expansion.prediction import Prediction, prediction_from, prediction_values
from jaxtp.io import upgrades
from jaxtp.io.files import (
    DamagedFileError,
    Header,
    check_version,
    read_archive,
    write_archive,
    write_json,
)
from jaxtp.plot.posteriors import Picture
from jaxtp.sweeps.cell import Cell, Family, Result, Task
from jaxtp.sweeps.plan.effort import Effort
from jaxtp.sweeps.store.cell_values import figures_from, header_of
from jaxtp.sweeps.store.checkpoints import FileCheckpoint
from jaxtp.sweeps.store.identity import (
    DataShape,
    Settings,
    data_shape,
    differences,
    first_effort,
    has_closed_form,
    is_scaled,
    joined,
    scope_of,
)
from jaxtp.sweeps.store.locks import lock_in
from jaxtp.sweeps.store.origin import Origin, mismatch, origin_of, rivals
from jaxtp.sweeps.study import Study
from jaxtp.sweeps.term import Predictions

FORMAT_VERSION = 1
_SETTINGS = "settings.json"


class ForeignFileError(JaxtpError):
    """A result is from another sweep. The message says how the two differ."""


def _cell_of(header: Header) -> Cell:
    setting, widths, seed = header["cell"]
    return Cell(setting, tuple(widths), seed)


class Folder:
    """Reads and writes one sweep's files."""

    def __init__(self, path: Path, claimed: dict[str, Origin] | None = None) -> None:
        self.path = path
        self._origins: dict[str, Origin] = {}
        self._claimed = claimed or {}

    def __reduce__(self) -> tuple[type["Folder"], tuple[Path, dict[str, Origin]]]:
        return Folder, (self.path, self._claimed)  # A worker needs nothing else that was read.

    def for_setting(self, setting: str) -> "Folder":
        """The same folder, with no more than a job of this setting must be sent."""
        return Folder(self.path, {setting: self._own_origin(setting)})

    def lock(self, name: str = "folder", wait: bool = True) -> FileLock:
        """The lock of this name."""
        return lock_in(self.path / "locks", name, wait)

    def settings(self) -> Settings:
        """What the sweep was made with."""
        path = self.path / _SETTINGS
        if not path.exists():
            raise JaxtpError(f"{self.path} is not a sweep's folder: it has no {_SETTINGS}.")
        try:
            settings = json.loads(path.read_text())
            version = settings["format_version"]
        except (ValueError, KeyError, TypeError):
            version = None
        if version is not None:
            check_version(path, version, FORMAT_VERSION)
        if version is None or not {"models", "sampler", "data", "notes"} <= settings.keys():
            raise DamagedFileError(f"{path} is damaged. Restore it, or start a new folder.")
        return settings

    def settings_so_far(self) -> Settings:
        """The same, or none if it has not begun."""
        return self.settings() if (self.path / _SETTINGS).exists() else {}

    def fits_from(self, starts: Settings) -> Settings:
        """The fitted models of those settings that it has fitted from the same starts."""
        settings = self.settings_so_far()
        own = settings.get("fitted_from", {})
        return {name: settings["models"][name] for name in starts if own.get(name) == starts[name]}

    def merged(self, settings: Settings) -> Settings:
        """The settings that the folder would have with these added, if they may be."""
        if self.path.exists() and not self.path.is_dir():
            raise JaxtpError(f"{self.path} is a file. Choose another folder for the results.")
        own = {"locks", _SETTINGS}
        present = {p.name for p in self.path.glob("*") if not p.name.startswith(".")}
        if _SETTINGS not in present:
            if present - own:
                raise JaxtpError(f"{self.path} holds other files. Choose a new or empty folder.")
            return {"format_version": FORMAT_VERSION} | settings
        old = upgrades.settings_to_join(self.settings(), settings)
        if found := list(differences(old, settings)):
            if self._is_abandoned():
                return {"format_version": FORMAT_VERSION} | settings
            raise JaxtpError(
                f"{self.path} holds a different sweep: {'; '.join(found)}. "
                "Choose another folder, or repeat its settings to resume."
            )
        return joined(old, settings)

    def _is_abandoned(self) -> bool:
        """Whether its sweep has ended with nothing to keep, so that a corrected one may have it."""
        kept = [self.path.glob(f"{kind}/[!.]*.npz") for kind in ("cells", "checkpoints")]
        if any(map(any, kept)) or (self.path / "slurm").exists():  # Jobs may be in the queue.
            return False
        try:
            for path in self.path.glob("locks/*_*.lock"):  # Those of cells and of runs.
                with self.lock(path.stem, wait=False):
                    pass
        except Timeout:
            return False
        return True

    def claim(self, settings: Settings) -> None:
        """Start a sweep here, or join the one that is here."""
        self.merged(settings)  # Refuse before making anything in a folder that is not ours.
        with self.lock():
            merged = self.merged(settings)
            old = self.settings_so_far()
            if old and any(differences(upgrades.settings_to_join(old, settings), settings)):
                for path in self.path.glob("failures/*.json"):
                    path.unlink(missing_ok=True)
            if merged != old:
                write_json(self.path / _SETTINGS, merged)
            self._origins.clear()
            self._claimed = {name: origin_of(merged, name) for name in settings["models"]}
            for name in ("cells", "checkpoints", "failures", "predictions", "advice"):
                (self.path / name).mkdir(exist_ok=True)

    @contextlib.contextmanager
    def running(self, settings: Settings) -> Iterator[None]:
        """Claim it, and hold a lock that shows other processes that it is not abandoned."""
        self.claim(settings)
        for number in itertools.count():
            with contextlib.suppress(Timeout):
                presence = self.lock(f"run_{number}", wait=False).acquire()
                break
        with presence:
            self.merged(settings)  # Another sweep may have taken it before the lock was held.
            yield

    def _file(self, kind: str, cell: Cell) -> Path:
        return self.path / kind / f"{cell.name}.{'json' if kind == 'failures' else 'npz'}"

    def checkpoint(self, task: Task) -> FileCheckpoint:
        """Where a cell's run is saved while it is unfinished."""
        return FileCheckpoint(self._file("checkpoints", task.cell), task)

    def _origin(self, setting: str) -> Origin:
        if setting not in self._origins:  # Another process may have added it.
            settings = self.settings()
            self._origins = {name: origin_of(settings, name) for name in settings["models"]}
        if setting not in self._origins:
            raise ForeignFileError(f"this one has no setting {setting!r}")
        return self._origins[setting]

    def _own_origin(self, setting: str) -> Origin:
        """That of what this process computes, whatever has become of the folder since its claim."""
        return self._claimed.get(setting) or self._origin(setting)

    def _origin_to_write(self, setting: str) -> Origin:
        """Where locks do not reach across machines, another sweep may have taken the folder."""
        own, settings = self._own_origin(setting), self.settings()
        if setting in settings["models"] and (found := mismatch(own, origin_of(settings, setting))):
            raise ForeignFileError(
                f"Another sweep has taken {self.path} from this one: {found}. Choose another."
            )
        return own

    def _check_origin(self, setting: str, found: Origin) -> None:
        if difference := mismatch(found, self._origin(setting)):
            raise ForeignFileError(difference)

    def _read(self, path: Path) -> Result:
        header, arrays = read_archive(path)
        if "cell" not in header or path != self._file("cells", _cell_of(header)):
            raise DamagedFileError(f"{path} holds something other than its cell.")
        cell = _cell_of(header)
        header = upgrades.cell(header, self._origin(cell.setting), self._first_effort._asdict())
        self._check_origin(cell.setting, header["origin"])
        return Result(cell, figures_from(header), Picture(**arrays) if arrays else None)

    def result(self, cell: Cell) -> Result | None:
        """A cell's result, unless it is missing, damaged or from another sweep."""
        try:
            return self._read(self._file("cells", cell))
        except (FileNotFoundError, DamagedFileError, ForeignFileError):
            return None

    @functools.cached_property
    def _first_effort(self) -> Effort:
        return first_effort(self.settings())

    def left_to_do(self, tasks: list[Task]) -> list[Task]:
        """Those whose cells are missing, and the top-ups of those that fall short."""
        left = []
        for task in tasks:
            result = self.result(task.cell)
            if needed := task if result is None else task.beyond(result):
                left.append(needed)
        return left

    def data_shape(self) -> DataShape | None:
        """That of the sweep that it holds, if it holds one."""
        return data_shape(self.settings()) if (self.path / _SETTINGS).exists() else None

    def set_aside_if_unusable(self, cell: Cell) -> None:
        """Say what is wrong with a cell's file, if anything. Another sweep's is kept."""
        path = self._file("cells", cell)
        try:
            self._read(path)
        except FileNotFoundError:
            pass
        except DamagedFileError:
            say(f"The file of {cell} is damaged, so it is computed again.")
        except ForeignFileError as error:
            kept = path.with_suffix(".foreign")
            with contextlib.suppress(FileNotFoundError):  # Another process has set it aside.
                path.replace(kept)
            say(f"The file of {cell} is from another sweep: {error}. It is set aside as {kept}.")

    @functools.cached_property
    def _half_written(self) -> dict[str, list[Path]]:
        """What killed processes had left when this one first looked, by the name of the cell."""
        found = collections.defaultdict(list)
        for path in self.path.glob("*/.*.tmp"):
            found[path.name.split(".")[1]].append(path)
        return found

    def write_result(self, result: Result) -> None:
        """Store a cell, and remove what earlier attempts at it left."""
        cell, figures, picture = result
        arrays = {} if picture is None else picture._asdict()
        header = {"cell": cell, **header_of(figures), "origin": self._origin_to_write(cell.setting)}
        try:
            write_archive(self._file("cells", cell), header, arrays)
        except FileNotFoundError:  # Another machine took the half-written file for a leftover.
            write_archive(self._file("cells", cell), header, arrays)
        leftovers = self._half_written.get(cell.name, ())
        for path in (self._file("checkpoints", cell), self._file("failures", cell), *leftovers):
            path.unlink(missing_ok=True)

    def write_failure(self, cell: Cell, reason: str) -> None:
        """Record why a cell failed."""
        with contextlib.suppress(FileNotFoundError):  # As above. That machine has the result.
            write_json(self._file("failures", cell), {"cell": cell, "reason": reason})

    def _prediction_file(self, family: Family, digest: str | None) -> Path:
        name = Cell(family.setting, family.proportions, seed=0).name
        if digest is None:
            return self.path / "predictions" / f"{name}.json"
        return self.path / "advice" / f"{name}_{digest}.json"

    def write_predictions(self, predictions: Predictions, digest: str | None) -> None:
        """Store 1/n terms: those of the sampled rows, or of the whole table with this digest."""
        for family, prediction in predictions.items():
            content = {
                "family": family,
                "prediction": prediction_values(prediction),
                "origin": self._origin_to_write(family.setting),
            }
            write_json(self._prediction_file(family, digest), content)

    def prediction(self, family: Family, digest: str | None) -> Prediction | None:
        """A stored 1/n term, if it can be read. The sweep computes any other again."""
        try:
            content = json.loads(self._prediction_file(family, digest).read_text())
            self._check_origin(family.setting, upgrades.term_origin(content))
            return prediction_from(content["prediction"])
        except (ValueError, KeyError, TypeError, AttributeError, FileNotFoundError):
            return None

    def _predictions(self, digests: dict[Family, str | None]) -> Predictions:
        found = {family: self.prediction(family, digest) for family, digest in digests.items()}
        return {family: each for family, each in found.items() if each is not None}

    def study(self) -> Study:
        """Whatever has finished."""
        results, failures = [], {}
        for path in self.path.glob("failures/[!.]*.json"):
            with contextlib.suppress(ValueError, KeyError, FileNotFoundError):
                failure = json.loads(path.read_text())
                failures[_cell_of(failure)] = failure["reason"]
        for path in self.path.glob("cells/[!.]*.npz"):
            try:
                results.append(self._read(path))
                failures.pop(results[-1].cell, None)
            except DamagedFileError:
                say(f"{path} is damaged and is left out. Run the sweep again to recompute it.")
            except ForeignFileError as error:
                say(f"{path} is from another sweep, and is left out: {error}.")
        settings = self.settings()
        # A limit with no closed form is sampled afresh for each cell.
        exact = [r for r in results if has_closed_form(settings, r.cell.setting)]
        for pair in rivals([r for r in exact if not is_scaled(settings, r.cell.setting)]):
            first, second = (self._file("cells", cell) for cell in pair)
            say(f"{first} and {second} differ in their limit: one is from another sweep.")
        sampled = dict.fromkeys(result.cell.family for result in results)
        scopes = {family: scope_of(settings, family.setting) for family in sampled}
        whole = {family: each.digest for family, each in scopes.items() if each and each.digest}
        terms = self._predictions(sampled)
        return Study(settings, results, failures, terms, self._predictions({**whole}))
