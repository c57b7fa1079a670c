"""The public API for writing a runtime: an adapter for one tool's command line and output.

The built-in runtimes use nothing else.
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
