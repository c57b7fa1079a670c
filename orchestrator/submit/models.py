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
from orchestrator.submit.pull_request_config import refuse_from_a_fork
from orchestrator.submit.sides import NamedModel, SideConfig
from workers.common.blobs import BlobStore
from workers.common.errors import UsageError
from workers.common.placeholders import fill, placeholders
from workers.protocol import Cell, File, Role, Side


class Models:
    """Resolves each cell's model files for each side, and stores them.

    `phones` is called only if a model depends on the SoC, so that no file is fetched for a SoC that no phone has.

    `paths` maps each suite to the head's local model files. `varying` holds the suites whose models differ by side or
    revision. `mislabelled` holds the suites whose head selected its model with parameters other than the cell's.
    """

    def __init__(
        self,
        inputs: Inputs,
        configs: Mapping[Side, SideConfig],
        phones: Callable[[], Sequence[CandidatePhone]],
        trusted: bool,
    ) -> None:
        self._inputs = inputs
        self._configs = configs
        self._governing = SideConfig(inputs.project, None)
        self._phones = cache(phones)
        self._trusted = trusted
        self._stored: dict[tuple[ModelFile, Side | None], File] = {}
        self.paths: dict[str, dict[str, None]] = {}
        self.varying: set[str] = set()
        self.mislabelled: set[str] = set()

    def with_files(self, suite: str, cell: Cell, options: Collection[str], selector: Selector) -> Cell:
        """Returns the cell with its model files filled in, for each SoC if they depend on it."""
        used = [option for option in sorted(options) if cell.options[option]]

        def files(soc: str) -> dict[Role, dict[str, File]]:
            by_option = {option: self._files(suite, cell, option, soc) for option in used}
            return {side: {option: own[side] for option, own in by_option.items()} for side in self._configs}

        configs = self._governing, *self._configs.values()
        if not any(config.depends_on_soc(suite, cell, option) for config in configs for option in used):
            return cell.model_copy(update={"files": files("")})
        sources = [self._inputs.project.config.models[str(cell.options[option])] for option in used]
        socs = sorted({phone.facts.soc or "" for phone in self._phones() if matches(selector, phone)})
        served = [soc for soc in socs if all(source.on(soc) for source in sources)]
        return cell.model_copy(update={"files_by_soc": {soc: files(soc) for soc in served}})

    def _files(self, suite: str, cell: Cell, option: str, soc: str) -> dict[Side, File]:
        named = {side: config.model(suite, cell, option, soc) for side, config in self._configs.items()}
        filled = {side: self._filled(one, side) for side, one in named.items()}
        head = filled["head"]
        if not self._trusted:
            allowed = self._filled(self._governing.model(suite, cell, option, soc), "head"), filled.get("base")
            if head not in allowed:
                with self._inputs_of(named["head"]).blaming(named["head"].at):
                    refuse_from_a_fork(head.location, is_path=bool(head.path))
        if head.path:
            self.paths.setdefault(suite, {})[head.path] = None
        if len(set(filled.values())) > 1 or "rev" in _names_in(named["head"].file):
            self.varying.add(suite)
        if any(
            named["head"].values.get(key) != cell.params.get(key) for key in (option, *_names_in(named["head"].file))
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

    def _file(self, named: NamedModel, model: ModelFile, side: Side) -> File:
        key = (model, side if model.path else None)
        if key not in self._stored:
            shown, uploader = file_name(model.location, is_url=bool(model.url)) or named.name, self._inputs.uploader
            # An earlier commit's file may have been replaced on the disk, so reuse the stored blob with its hash.
            # A fork's head may not do this for a local path, because it could name any blob that way.
            is_earlier = named.document is not self._inputs.project.document and (self._trusted or side == "base")
            if model.sha256 and (is_earlier or not model.path) and uploader.has(model.sha256):
                self._stored[key] = File(path=shown, sha256=model.sha256, size=uploader.size_of(model.sha256))
            else:
                with self._inputs_of(named).blaming(named.at):
                    self._stored[key] = self._store(model, model.location, shown, side)
        return self._stored[key]

    def _store(self, model: ModelFile, location: str, name: str, side: Side) -> File:
        uploader = self._inputs.uploader

        def store(path: Path, known: str | None = None) -> File:
            # A file with the wrong hash is refused before it is stored.
            if model.sha256 and (known := known or uploader.hash(path)) != model.sha256:
                raise UsageError(f"{location} has sha256 {known}, not {model.sha256}")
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


def _names_in(model: ModelFile) -> set[str]:
    return placeholders(f"{model.location} {model.revision or ''}")
