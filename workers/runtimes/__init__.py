"""The public API for writing a runtime: an adapter for one tool's command line and output.

The built-in runtimes use nothing else.

A launch has failed if it lacks a metric that its case declares, or if `read` raises `ValueError` or `ToolError`. A
runtime can also bring:

- `log_reader`: a `LogReader`, which finds `LoggedMetric`, `Offload`, `Operator` and `Driver` entries in a log.
  `self.parse(...)` runs it, and `evidence_in(log)` puts its findings in a `Reading`.
- `signatures`: `Signature`s: the lines that show why a launch failed, with advice. `self.parse_or_fail(...)` also fails
  a tool that exits 0 after one.
- `fallbacks`: regular expressions for the lines which show that the CPU took over.
- `backends`: names for `expect.backend`, each with `cpu`, `gpu`, `npu` or None. If `backend()` returns an accelerator,
  a CPU fallback fails the case.
- `informing_metrics`: further metrics, which are compared and shown, and fail a case only under `expect`.
- `times_operators`: that the tool prints its operators' times when `place.profiled` is set. They become a profile's
  table.
- `model_formats`: a `ModelFormat` for each option that names a file. Its `check` reads the file through a `Window`, and
  raises `Malformed` if no version of the tool can load it.
- `libraries()`: the libraries that the tool loads by name. A case is refused before the push if one is neither in the
  build nor on the phone.
- `preflight()`: any other check before the push. It gets the models and the build's files, and raises `ToolError`.
- `first_suite`: the `FirstSuite` that `phonerack init` writes when it finds one of `programs`, with the smallest model
  that passes its check.

`phonerack explain` and the `command` runtime give every log to every installed reader. So match only lines that are
particular to your tool, with bounded repeats.

Further base classes:

- `ServerRuntime`: a program that is asked over a socket.
- `AppRuntime`: an Android app.
- `DatasetProgram`, `DatasetServer`: answering a dataset. The runtime names one as its `dataset_runtime`, and inherits
  `TakesDatasets`.
"""

from workers.artifacts.bounded_reader import Malformed, Window
from workers.artifacts.flatbuffer import FlatBufferTable
from workers.common.errors import CodeError, LabError
from workers.common.text import strip_colours
from workers.logs.blocks import NUMBER
from workers.logs.formats import Driver, Finding, LogReader
from workers.logs.llama_offload import ggml_backend
from workers.logs.operators import Operator
from workers.logs.reader import Log
from workers.logs.records import LoggedMetric, json_objects, row_name, scaled
from workers.logs.signatures import Signature
from workers.protocol.expectations import BuildPath, OneOrMore, Text
from workers.protocol.offload import Hardware, Offload
from workers.runtimes.apps import AppOptions, AppRuntime
from workers.runtimes.datasets import PROMPTS, DatasetOptions, DatasetProgram, DatasetServer, TakesDatasets
from workers.runtimes.inputs import InputFile, Inputs
from workers.runtimes.interface import (
    ANY_ACCELERATOR,
    Case,
    FirstSuite,
    ModelFormat,
    Options,
    Output,
    Place,
    Reading,
    Runtime,
    Span,
    TextLosses,
    ToolError,
    evidence_in,
)
from workers.runtimes.own_metrics import OutputPattern, OwnMetrics
from workers.runtimes.serving import PORT_VARIABLE, BrokenOff, Connect, ServerRuntime
from workers.runtimes.usage import Usage

__all__ = [
    "ANY_ACCELERATOR",
    "NUMBER",
    "PORT_VARIABLE",
    "PROMPTS",
    "AppOptions",
    "AppRuntime",
    "BrokenOff",
    "BuildPath",
    "Case",
    "CodeError",
    "Connect",
    "DatasetOptions",
    "DatasetProgram",
    "DatasetServer",
    "Driver",
    "Finding",
    "FirstSuite",
    "FlatBufferTable",
    "Hardware",
    "InputFile",
    "Inputs",
    "LabError",
    "Log",
    "LogReader",
    "LoggedMetric",
    "Malformed",
    "ModelFormat",
    "Offload",
    "OneOrMore",
    "Operator",
    "Options",
    "Output",
    "OutputPattern",
    "OwnMetrics",
    "Place",
    "Reading",
    "Runtime",
    "ServerRuntime",
    "Signature",
    "Span",
    "TakesDatasets",
    "Text",
    "TextLosses",
    "ToolError",
    "Usage",
    "Window",
    "evidence_in",
    "ggml_backend",
    "json_objects",
    "row_name",
    "scaled",
    "strip_colours",
]
