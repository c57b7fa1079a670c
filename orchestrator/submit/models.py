"""Finds and stores the models that cells name."""

import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from orchestrator.config.schema import Selector
from orchestrator.config.sources import ModelFile
from orchestrator.planning.plan import CandidatePhone, matches
from orchestrator.submit.downloads import cached_from_hugging_face, download_hugging_face, download_url
from orchestrator.submit.inputs import Inputs, file_name
from orchestrator.submit.model_swaps import ModelSwaps, Swap
from orchestrator.submit.pull_request_config import refuse_from_a_fork
from orchestrator.submit.sides import NamedModel, SideConfig
from workers.common.blobs import BlobStore
from workers.common.errors import UsageError
from workers.common.placeholders import fill
from workers.common.text import printable
from workers.device.flashing import BESIDE
from workers.protocol import Cell, File, QualityTask, Role, Side
from workers.protocol.quality import DATASET

_Check = Callable[[Path, str], None]


class Models:
    """Resolves each cell's model files for each side, and stores them.

    `phones` is called only if a model depends on the SoC, so that no file is fetched for a SoC that no phone has.

    `paths` maps each suite to the head's local model files. `varying` holds the suites whose models differ by side or
    revision. `mislabelled` holds the suites whose head selected its model with parameters other than the cell's.
    `swapped` says of each swapped model whether its content differs between the sides in any cell.
    """

    def __init__(
        self,
        inputs: Inputs,
        configs: Mapping[Side, SideConfig],
        phones: Callable[[], Sequence[CandidatePhone]],
        trusted: bool,
        swaps: ModelSwaps,
    ) -> None:
        self._inputs = inputs
        self._configs = configs
        self._governing = SideConfig(inputs.project, None)
        self._phones = cache(phones)
        self._trusted = trusted
        self._swaps = swaps
        self._stored: dict[tuple[ModelFile, Side | None], File] = {}
        self._checked: set[tuple[str, str]] = set()
        self.paths: dict[str, dict[str, None]] = {}
        self.varying: set[str] = set()
        self.mislabelled: set[str] = set()
        self.swapped: dict[str, bool] = {}

    def with_files(self, suite: str, cell: Cell, options: Collection[str], selector: Selector) -> Cell:
        """Returns the cell with its model files filled in, for each SoC if they depend on it."""
        used = cell.models(options)

        def files(soc: str) -> dict[Role, dict[str, File]]:
            by_option = {option: self._files(suite, cell, option, soc) for option in used}
            found: dict[Role, dict[str, File]] = {
                side: {option: own[side] for option, own in by_option.items()} for side in self._configs
            }
            for own in found.values():
                self._refuse_namesakes(suite, own)
            return found

        unswapped = {option: configs for option in used if (configs := self._unswapped(cell, option))}
        if not any(
            config.depends_on_soc(suite, cell, option)
            for option, configs in unswapped.items()
            for config in (self._governing, *configs.values())
        ):
            return cell.model_copy(update={"files": files("")})
        sources = [self._inputs.project.config.models[used[option]] for option in unswapped]
        socs = sorted({phone.facts.soc or "" for phone in self._phones() if matches(selector, phone)})
        served = [soc for soc in socs if all(source.on(soc) for source in sources)]
        return cell.model_copy(update={"files_by_soc": {soc: files(soc) for soc in served}})

    def _refuse_namesakes(self, suite: str, files: Mapping[str, File]) -> None:
        names = [file.path for key, file in files.items() if key.partition(BESIDE)[0] == "model"]
        if twice := [name for name in names if names.count(name) > 1]:
            problem = f"the files of its `model` list lie in one folder, but two are called {twice[0]}"
            raise self._inputs.project.document.error(("suites", suite), problem)

    def _unswapped(self, cell: Cell, option: str) -> dict[Side, SideConfig]:
        """The sides that take this option's model from their config."""
        return {side: own for side, own in self._configs.items() if cell.model_of(option) not in self._swaps.of(side)}

    def _files(self, suite: str, cell: Cell, option: str, soc: str) -> dict[Side, File]:
        if cell.quality and option == DATASET:
            return dict.fromkeys(self._configs, self._dataset(suite, cell, cell.quality, soc))
        name, unswapped = str(cell.model_of(option)), self._unswapped(cell, option)
        if len(unswapped) == len(self._configs):
            return self._configured(suite, cell, option, soc)
        files = {}
        for side, config in self._configs.items():
            if side in unswapped:
                named = config.model(suite, cell, option, soc)
                files[side] = self._file(named, self._filled(named, side), side)
            else:
                files[side] = self._swapped(self._swaps.of(side)[name], cell, side)
        differs = len({file.sha256 for file in files.values()}) > 1
        self.swapped[name] = self.swapped.get(name) or differs
        if differs:
            self.varying.add(suite)
        return files

    def _dataset(self, suite: str, cell: Cell, task: QualityTask, soc: str) -> File:
        """The head's dataset, which every side answers. Each of its rows is checked here, before a phone is used."""
        from workers.quality.dataset import Dataset  # most runs need none of these modules' imports
        from workers.quality.scorers import check_dataset, load_scorer

        def check(path: Path, name: str) -> None:
            if (key := (self._inputs.uploader.hash(path), task.model_dump_json())) not in self._checked:
                check_dataset(Dataset(path, name), load_scorer(task))
                self._checked.add(key)

        if swap := self._swaps.of("head").get(task.dataset):
            path = swap.path(cell, self._inputs.revisions["head"])
            check(path, printable(path.name))
            return self._swapped(swap, cell, "head")
        named = self._configs["head"].model(suite, cell, DATASET, soc)
        model = self._filled(named, "head")
        if not self._trusted:
            allowed = self._filled(self._governing.model(suite, cell, DATASET, soc), "head")
            self._refuse_a_forks_choice(named, model, [allowed])
        if task.dataset not in (named.document.data.get("models") or ()):
            named = replace(named, at=("suites", suite, "quality", DATASET))
        return self._file(named, model, "head", check)

    def _refuse_a_forks_choice(self, named: NamedModel, model: ModelFile, allowed: Sequence[ModelFile | None]) -> None:
        if model not in allowed:
            with self._inputs_of(named).blaming(named.at):
                refuse_from_a_fork(model.location, is_path=bool(model.path))

    def _swapped(self, swap: Swap, cell: Cell, side: Side) -> File:
        path = swap.path(cell, self._inputs.revisions[side])
        key = (ModelFile.model_construct(None, path=str(path)), None)
        if key not in self._stored:
            sha256 = self._inputs.uploader.store(path)
            self._stored[key] = File(path=printable(path.name), sha256=sha256, size=path.stat().st_size)
        return self._stored[key]

    def _configured(self, suite: str, cell: Cell, option: str, soc: str) -> dict[Side, File]:
        named = {side: config.model(suite, cell, option, soc) for side, config in self._configs.items()}
        filled = {side: self._filled(one, side) for side, one in named.items()}
        head = filled["head"]
        if not self._trusted:
            allowed = self._filled(self._governing.model(suite, cell, option, soc), "head"), filled.get("base")
            self._refuse_a_forks_choice(named["head"], head, allowed)
        if head.path:
            self.paths.setdefault(suite, {})[head.path] = None
        if len(set(filled.values())) > 1 or "rev" in named["head"].file.placeholders:
            self.varying.add(suite)
        if any(
            named["head"].values.get(key) != cell.params.get(key) for key in (option, *named["head"].file.placeholders)
        ):
            self.mislabelled.add(suite)
        return {side: self._file(named[side], filled[side], side) for side in named}

    def _filled(self, named: NamedModel, side: Side) -> ModelFile:
        values = {"rev": self._inputs.revisions[side].name, **named.values}
        keys = {key: getattr(named.file, key) for key in ("path", "url", "hf", "revision")}
        filled = {key: fill(text, values) for key, text in keys.items() if text}
        return ModelFile.model_construct(None, sha256=named.file.sha256, **filled)

    def _inputs_of(self, named: NamedModel) -> Inputs:
        return replace(self._inputs, project=replace(self._inputs.project, document=named.document))

    def _file(self, named: NamedModel, model: ModelFile, side: Side, check: _Check | None = None) -> File:
        key = (model, side if model.path else None)
        if key not in self._stored or (check and model.path):
            shown, uploader = file_name(model.location, is_url=bool(model.url)) or named.name, self._inputs.uploader
            # An earlier commit's file may have been replaced on the disk, so reuse the stored blob with its hash.
            # A fork's head may not do this for a local path, because it could name any blob that way.
            is_earlier = named.document is not self._inputs.project.document and (self._trusted or side == "base")
            if model.sha256 and (is_earlier or not model.path) and uploader.has(model.sha256):
                self._stored[key] = File(path=shown, sha256=model.sha256, size=uploader.size_of(model.sha256))
            else:
                with self._inputs_of(named).blaming(named.at):
                    self._stored[key] = self._store(model, model.location, shown, side, check)
        return self._stored[key]

    def _store(self, model: ModelFile, location: str, name: str, side: Side, check: _Check | None) -> File:
        uploader = self._inputs.uploader

        def store(path: Path, known: str | None = None) -> File:
            # A file with the wrong hash is refused before it is stored.
            if model.sha256 and (known := known or uploader.hash(path)) != model.sha256:
                raise UsageError(f"{location} has sha256 {known}, not {model.sha256}")
            if check:
                check(path, name)
            return File(path=name, sha256=uploader.store(path, known), size=path.stat().st_size)

        if model.path:
            with self._inputs.local(location, side, "file") as path:
                return store(path)
        if model.hf and not uploader.fetches and (kept := cached_from_hugging_face(location, model.revision)):
            return store(kept)
        if stand_in := uploader.stand_in(location, model.sha256):
            return File(path=name, sha256=stand_in, size=0)
        uploader.tell(f"fetching {name}")
        if model.hf:
            return store(download_hugging_face(location, model.revision))
        with tempfile.TemporaryDirectory(dir=self._inputs.settings.scratch, prefix="download-") as folder:
            return store(download_url(location, model.sha256, BlobStore(Path(folder))), str(model.sha256))
