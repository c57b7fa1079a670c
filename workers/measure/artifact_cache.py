"""Inspects a job's programs, APKs and models, using the host's copies of the files."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from functools import partial

from workers.artifacts.apk import Apk
from workers.artifacts.bounded_reader import Artifact
from workers.artifacts.detect import MODEL_FORMATS, read_artifact
from workers.artifacts.elf import Elf
from workers.artifacts.instructions import features_in
from workers.device.flashing import BlobSource
from workers.protocol import File, ModelFacts, Tree, is_library
from workers.runtimes import InputFile, Inputs

_MOST_LINKS = 40


class ArtifactCache:
    """Parses each of a job's files once, and answers questions about models, libraries and CPU features."""

    def __init__(self, source: BlobSource) -> None:
        self._source = source
        self._known: dict[str, Artifact] = {}
        self._features: dict[str, list[str]] = {}

    def of(self, file: File) -> Artifact:
        if file.sha256 not in self._known:
            self._known[file.sha256] = read_artifact(self._source.fetch(file.sha256))
        return self._known[file.sha256]

    def model_facts(self, files: Mapping[str, File]) -> dict[str, ModelFacts]:
        found = {option: self.of(file) for option, file in files.items()}
        return {key: ModelFacts(**vars(one)) for key, one in found.items() if one.format in MODEL_FORMATS}

    def inputs(self, files: Mapping[str, File], tree: Tree) -> Inputs:
        def offered(name: str, file: File) -> InputFile:
            return InputFile(name, file.size, partial(self._source.fetch, file.sha256))

        build = {file.path: file for file in tree.files}
        for link in tree.links:
            target = _followed(link, tree)
            inside = [path for path in build if path == target or path.startswith(f"{target}/")]
            build |= {link + path.removeprefix(target): build[path] for path in inside}
        return Inputs(
            {option: offered(file.path, file) for option, file in files.items()},
            {path: offered(path, file) for path, file in build.items()},
        )

    def apks(self, tree: Tree) -> dict[str, Apk]:
        named = ((file.path, self.of(file)) for file in tree.files if file.path.endswith(".apk"))
        return {path: apk for path, apk in named if isinstance(apk, Apk)}

    def libraries(self, tree: Tree) -> dict[str, str]:
        """The hashes of a build's shared libraries by path, including those inside APKs."""
        loose = {file.path: file.sha256 for file in tree.files if is_library(file.path)}
        return loose | {path: sha256 for apk in self.apks(tree).values() for path, sha256 in apk.libraries.items()}

    def loaded_with(self, program: File, tree: Tree) -> Iterator[tuple[File, Elf]]:
        """The program, and each library of the build that it needs, directly or not."""
        waiting, seen = [program], {program.path}
        while waiting:
            file = waiting.pop(0)
            if isinstance(elf := self.of(file), Elf):
                yield file, elf
                for name in elf.needed:
                    candidates = [one for one in files_called(name, tree) if one.path not in seen]
                    # A build may carry a library for several ABIs.
                    fitting = [one for one in candidates if getattr(self.of(one), "machine", None) == elf.machine]
                    seen |= {one.path for one in candidates}
                    waiting += (fitting or candidates)[:1]

    def cpu_features(self, command: str, tree: Tree) -> list[str]:
        """The CPU features that a command's programs use or, if it names none, that any file of the build uses."""
        named = [file for word in words_of(command) if (file := file_at(word, tree))]
        files = [pair for program in named for pair in self.loaded_with(program, tree)]
        files = files or [(file, elf) for file in tree.files if isinstance(elf := self.of(file), Elf)]
        for file, elf in files:
            if file.sha256 not in self._features:
                self._features[file.sha256] = (
                    features_in(self._source.fetch(file.sha256)) if elf.machine == "aarch64" else []
                )
        return list(dict.fromkeys(name for file, _ in files for name in self._features[file.sha256]))


def words_of(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        return command.split()


def program_of(command: str, tree: Tree) -> File | None:
    """The file of the build that a command runs, if its path comes first, or after plain commands on files."""
    first, arranging = "", False
    for word in words_of(command):
        if arranging or word in ("ln", "mkdir", "rm"):
            arranging = word != "&&"
        elif not re.match(r"\w+=|exec$", word):
            first = word
            break
    return file_at(first, tree) if "/" in first else None


def _followed(path: str, tree: Tree) -> str:
    path = posixpath.normpath(path)
    for _ in range(_MOST_LINKS):
        if path not in tree.links:
            break
        path = posixpath.normpath(posixpath.join(posixpath.dirname(path), tree.links[path]))
    return path


def file_at(path: str, tree: Tree) -> File | None:
    """The file at a path in a build, following symlinks."""
    path = _followed(path, tree)
    return next((file for file in tree.files if file.path == path), None)


def files_called(name: str, tree: Tree) -> list[File]:
    paths = [path for path in (*(file.path for file in tree.files), *tree.links) if posixpath.basename(path) == name]
    return [file for path in paths if (file := file_at(path, tree))]
