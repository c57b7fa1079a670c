"""The parts of phonerack.yml that say where files come from: models and builds."""

import re
from fnmatch import fnmatchcase
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, model_validator

from pytest_phonerack.selectors import soc_names
from workers.build.environment import OWN
from workers.build.toolchain import TARGETS
from workers.common.placeholders import placeholders
from workers.common.process import is_farm_setting
from workers.common.text import spell, suggest
from workers.protocol.expectations import BuildPath, ConfigModel, OneOrMore, Text

_RECIPE_KEYS = ("source", "targets", "backends", "cflags", "defines", "ccache")


def _sha256(text: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text):
        raise ValueError("expected 64 hexadecimal digits")
    return text.lower()


def _target(text: str) -> str:
    if text not in TARGETS:
        raise ValueError(f"no target is called '{text}'; {suggest(text, TARGETS)}")
    return text


def _exactly_one(model: ConfigModel, *keys: str) -> None:
    if sum(getattr(model, key) is not None for key in keys) != 1:
        raise ValueError(f"needs exactly one of {', '.join(keys)}")


def _path_alone(value: object) -> object:
    return {"path": value} if isinstance(value, str) else value


def _variables(value: object) -> object:
    """Parses `env`: `NAME`, `NAME=VALUE`, a list of those, or a mapping. A bare name gets the host's value."""
    if isinstance(value, dict):
        return {name: spell(one) if isinstance(one, bool) else one for name, one in value.items()}
    entries = value if isinstance(value, list) else [value]
    if not all(isinstance(entry, str) for entry in entries):
        raise ValueError("expected a list of NAME or NAME=VALUE, or a mapping of names to values")
    pairs = [str(entry).partition("=") for entry in entries]
    return {name: text if equals else None for name, equals, text in pairs}


def _variable_names(env: dict[str, str | None]) -> dict[str, str | None]:
    for name, value in env.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError(f"'{name}' is not the name of a variable")
        if name in OWN:
            raise ValueError(f"Phonerack sets {name} for each build")
        if value is None and is_farm_setting(name):
            raise ValueError(f"{name} is a setting of the farm, which no build gets")
    return env


class _Source(ConfigModel):
    path: Text | None = Field(None, description="A local file. A relative path starts from this file's folder.")
    url: Text | None = Field(None, description="An HTTP address. Needs sha256.")
    sha256: Annotated[str, AfterValidator(_sha256)] | None = Field(
        None, description="The hash that the file must have."
    )

    @model_validator(mode="after")
    def _pinned(self) -> Self:
        if self.url and not self.url.startswith(("https://", "http://")):
            raise ValueError("url must start with https:// or http://")
        if self.url and not self.sha256:
            raise ValueError("url needs sha256, so that every run gets the same file")
        if self.sha256 and (names := self.placeholders):
            raise ValueError(f"sha256 pins one file, so {{{min(names)}}} cannot vary; list each file by itself")
        return self

    @property
    def location(self) -> str:
        return self.path or self.url or ""

    @property
    def placeholders(self) -> set[str]:
        """The {names} that choose the file."""
        return placeholders(self.location)

    @property
    def kind(self) -> str:
        """Whether it is a "file" or a "folder"."""
        return "file"


class ModelFile(_Source):
    hf: Text | None = Field(None, description="OWNER/REPOSITORY/FILE on Hugging Face.")
    revision: Text | None = Field(None, description="Its revision on Hugging Face.")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        _exactly_one(self, *(key for key in ("path", "url", "hf", "by_soc") if key in type(self).model_fields))
        if self.hf and not re.fullmatch(r"[^/:]+/[^/]+/.+", self.hf):
            raise ValueError("hf must be OWNER/REPOSITORY/FILE")
        if self.revision and not self.hf:
            raise ValueError("revision goes only with hf")
        return self

    @property
    def location(self) -> str:
        return self.path or self.url or self.hf or ""

    @property
    def placeholders(self) -> set[str]:
        return placeholders(f"{self.location} {self.revision or ''}")


class ModelSource(ModelFile):
    by_soc: Annotated[dict[Text, Annotated[ModelFile, BeforeValidator(_path_alone)]], Field(min_length=1)] | None = (
        Field(None, description="A file for each SoC. Keys may have a *, or be `default`.")
    )

    @model_validator(mode="after")
    def _hash_beside_its_file(self) -> Self:
        if self.by_soc and self.sha256:
            raise ValueError("sha256 pins one file, so put it under each SoC")
        return self

    @property
    def locations(self) -> list[str]:
        return [file.location for file in (self.by_soc or {"": self}).values()]

    @property
    def placeholders(self) -> set[str]:
        return super().placeholders.union(*(file.placeholders for file in (self.by_soc or {}).values()))

    def on(self, soc: str) -> ModelFile | None:
        """Returns a SoC's file: its own entry or its plain variant's, the first matching pattern, or `default`."""
        if self.by_soc is None:
            return self
        entries = {key.casefold(): file for key, file in self.by_soc.items()}
        names = soc_names(soc)
        own = (entries[name] for name in names if name in entries)
        matching = (file for pattern, file in entries.items() if any(fnmatchcase(name, pattern) for name in names))
        return next(own, None) or next(matching, entries.get("default"))


class AddedFile(_Source):
    member: Text | None = Field(None, description="The file to take out of a zip or tar archive.")
    to: BuildPath | None = Field(None, description="Its place in the build, or a folder that ends in /.")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        _exactly_one(self, "path", "url")
        return self


class DriverSource(_Source):
    @model_validator(mode="after")
    def _complete(self) -> Self:
        _exactly_one(self, "path", "url")
        return self

    @property
    def kind(self) -> str:
        is_file = self.sha256 or re.search(r"\.(zip|adpkg|json|so(\.\d+)*|t?[gx]z|tar|7z|rar)$", self.location, re.I)
        return "file" if is_file else "folder"


class BuildConfig(ConfigModel):
    dir: Text | None = Field(None, description="A folder of files that you already have. {rev} is the revision's name.")
    run: Text | None = Field(
        None, description="A shell command, run in a clean checkout. It gets $CC, $CXX and $TARGET, and fills $OUT."
    )
    recipe: Literal["llama.cpp", "cmake"] | None = Field(None, description="A built-in way to build, with CMake.")
    source: BuildPath = Field(".", description="The folder of CMakeLists.txt, from the repository's top.")
    targets: OneOrMore[Annotated[str, Field(pattern=r"^\w[\w.+-]*$")]] | None = Field(
        None, description="The CMake targets to build."
    )
    backends: OneOrMore[Literal["cpu", "vulkan", "opencl", "hexagon"]] | None = Field(
        None, description="The backends of llama.cpp to build."
    )
    cflags: Annotated[
        str, BeforeValidator(lambda value: " ".join(map(str, value)) if isinstance(value, list) else value)
    ] = Field("", description="Flags for the C and C++ compilers.")
    defines: dict[Annotated[str, Field(pattern=r"^\w[\w.:-]*$")], StrictBool | str] = Field(
        {}, description="CMake variables."
    )
    ccache: bool = Field(True, description="Whether to use ccache, if it is installed.")
    env: Annotated[dict[str, str | None], BeforeValidator(_variables), AfterValidator(_variable_names)] = Field(
        {}, description="Variables for the build: NAME passes the building host's value, and NAME=VALUE sets one."
    )
    add: OneOrMore[Annotated[AddedFile, BeforeValidator(_path_alone)]] | None = Field(
        None, description="Files to add to the build."
    )
    driver: Annotated[DriverSource, BeforeValidator(_path_alone)] | None = Field(
        None, description="A Vulkan driver for the build's programs: a zip, a folder, an ICD manifest or a library."
    )
    target: Annotated[str, AfterValidator(_target)] | None = Field(
        None, description="Phones that need another target are skipped. Default: whatever each phone needs."
    )
    needs: OneOrMore[Text] | None = Field(None, description="CPU or Vulkan features. Phones that lack one are skipped.")
    timeout_s: float = Field(3600, gt=0, le=86_400, description="The longest that the build may take.")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        _exactly_one(self, "dir", "run", "recipe")
        if not self.recipe and (misplaced := [key for key in _RECIPE_KEYS if key in self.model_fields_set]):
            raise ValueError(f"{misplaced[0]} goes only with recipe")
        if self.dir and self.env:
            raise ValueError(
                "env goes only with run or recipe; a program on the phone gets the `env` of a suite's `with`"
            )
        if self.backends and self.recipe != "llama.cpp":
            raise ValueError("backends goes only with recipe: llama.cpp; use defines")
        return self

    @property
    def supplied(self) -> list[AddedFile | DriverSource]:
        """What is laid over the build's own files."""
        return [*(self.add or ()), *filter(None, [self.driver])]
