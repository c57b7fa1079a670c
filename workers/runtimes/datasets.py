"""The base classes of runtimes that answer all of a dataset's prompts in one launch."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, TypeVar

from pydantic.json_schema import SkipJsonSchema

from workers.protocol.quality import DATASET
from workers.runtimes.interface import Case, Options, Output, Reading, Runtime, evidence_in
from workers.runtimes.serving import Connect

CASE = "answers"
# Added to a runtime's name, this names its dataset runtime.
WITH_DATASET = " with a dataset"
PROMPTS_VARIABLE = "PHONERACK_PROMPTS"
# The path of the file of prompts, as a word for the shell. Where no launch has set it, a person types them.
PROMPTS = f'"${{{PROMPTS_VARIABLE}:-/dev/stdin}}"'


class DatasetOptions(Options):
    """The `with` keys of a suite that has `quality`. Phonerack fills in `dataset`, and puts no such file on a phone."""

    dataset: SkipJsonSchema[str | None] = None


DatasetOptionsT = TypeVar("DatasetOptionsT", bound=DatasetOptions)


class DatasetRuntime(Runtime[DatasetOptionsT]):
    """What a runtime becomes in a suite that has `quality`. `read` gets the log without the answers."""

    file_options = frozenset({"model", DATASET})

    # Whether each prompt is the path of a file in the build, such as a recording.
    prompts_are_files: ClassVar[bool] = False

    def cases(self, options: DatasetOptionsT) -> list[Case]:
        return [Case(CASE, {})]

    def read(self, options: DatasetOptionsT, output: Output) -> Reading:
        return Reading({CASE: {}}, **evidence_in(self.parse(output.stdout, output.stderr, output.logcat)))


class DatasetProgram(DatasetRuntime[DatasetOptionsT]):
    """A program that reads its prompts from the file `PROMPTS`, and prints the answers in their order."""

    @abstractmethod
    def entry(self, options: DatasetOptionsT, prompt: str) -> str:
        """The text of one prompt in that file. Raises CodeError if the program cannot take it."""

    @abstractmethod
    def answer_reader(self, options: DatasetOptionsT) -> Callable[[str], str | None]:
        """A function that gets each line of one launch's stdout, and returns an answer if that line ends one."""

    def is_log(self, options: DatasetOptionsT, line: str) -> bool:
        """Whether a line of stdout that ends no answer belongs to the log."""
        return True


class DatasetServer(DatasetRuntime[DatasetOptionsT]):
    """A program that listens on the phone's loopback, at the port in $PHONERACK_PORT."""

    @abstractmethod
    def answers(self, options: DatasetOptionsT, prompts: Iterable[str], connect: Connect) -> Iterator[str]:
        """Waits for the server, and asks it each prompt in turn."""

    @abstractmethod
    def curl_arguments(self, options: DatasetOptionsT, prompt: str, address: str) -> list[str]:
        """The curl arguments that ask one prompt, so that a user can repeat it."""


class TakesDatasets:
    """A mixin for a runtime that a suite with `quality` can name."""

    dataset_runtime: ClassVar[type[DatasetProgram[Any]] | type[DatasetServer[Any]]]
