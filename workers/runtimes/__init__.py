"""The public API for writing a runtime: an adapter for one tool's command line and output.

The built-in runtimes implement the same interface.
"""

from workers.runtimes.interface import Case, Offload, Options, Output, Place, Reading, Runtime, Span

__all__ = ["Case", "Offload", "Options", "Output", "Place", "Reading", "Runtime", "Span"]
