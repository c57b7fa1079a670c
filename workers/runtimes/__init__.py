"""The interface through which a tool becomes a runtime. The built-in runtimes use nothing else."""

from workers.runtimes.interface import Case, Offload, Options, Output, Place, Reading, Runtime

__all__ = ["Case", "Offload", "Options", "Output", "Place", "Reading", "Runtime"]
