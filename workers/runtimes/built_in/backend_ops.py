"""The runtime for llama.cpp's `test-backend-ops`."""

import re
import shlex

from pydantic import Field

from workers.runtimes import (
    Case,
    Offload,
    OneOrMore,
    Options,
    Output,
    Place,
    Reading,
    Runtime,
    Text,
    ToolError,
    ggml_backend,
    strip_colours,
)

_CASE, _PASSED = "ops", "tests_passed"
_TOTAL = re.compile(r"^ *(\d{1,9})/(\d{1,9}) tests passed", re.M)


class BackendOpsOptions(Options):
    device: Text = Field(description="The backend to test.")
    ops: OneOrMore[Text] | None = Field(None, description="Only these operations.")
    params: Text | None = Field(None, description="Only tests whose parameters match this regular expression.")
    args: list[str] = Field(default_factory=list, description="Further arguments for the program.")


class BackendOps(Runtime[BackendOpsOptions]):
    """Runs `test-backend-ops`, which checks each operator on one device against the CPU's result."""

    options = BackendOpsOptions
    programs = ("test-backend-ops",)

    def cases(self, options: BackendOpsOptions) -> list[Case]:
        return [Case(_CASE, {_PASSED: "higher"}, deterministic=[_PASSED])]

    def backend(self, options: BackendOpsOptions) -> str:
        return ggml_backend(options.device)

    def command(self, options: BackendOpsOptions, place: Place) -> str:
        flags = {"-b": options.device, "-o": ",".join(options.ops or ()), "-p": options.params}
        words = [word for flag, value in flags.items() if value for word in (flag, value)]
        return f"{place.program(*self.programs)} test {shlex.join([*words, *options.args])}"

    def read(self, options: BackendOpsOptions, output: Output) -> Reading:
        # The tool counts what it skipped as passed, and exits 0.
        text = strip_colours(output.stdout)
        if not (total := _TOTAL.search(text)):
            devices = ", ".join(re.findall(r"^Backend \d+/\d+(?:: | \()(\w+)", text, re.M)) or "none"
            raise ToolError("no_device", f"tested nothing: it has no device {options.device}, only {devices}")
        unsupported = len(re.findall(r"\): not supported", text))
        passed, tried = int(total[1]), int(total[2])
        if passed < tried:
            raise ToolError("wrong_result", f"passed only {passed} of {tried} tests")
        if not (checked := len(re.findall(r"\): (?:[^\n]{0,300} )?OK$", text, re.M))):
            why = f"{options.device} supports none of them" if unsupported else "no test matches ops and params"
            raise ToolError("unsupported_op" if unsupported else "test_failed", f"tested nothing: {why}")
        worked = Offload(backend=self.backend(options), unit="nodes", extent="part" if unsupported else "all")
        return Reading({_CASE: {_PASSED: checked, "tests_unsupported": unsupported}}, offload=[worked])
