"""The allowlist of run fields that `report --redact` may show. The text of any other field is hidden."""

from pydantic import BaseModel

from orchestrator.api_models import runs
from workers import protocol
from workers.protocol import offload

# For each model: the fields whose text is safe as it is, and those that are shown once secrets, paths and prompts are
# taken out. A field that holds other models lists only its keys here. Numbers, switches and times are always shown.
FIELDS: dict[type[BaseModel], tuple[str, str]] = {
    runs.RunView: ("trigger status missing_phones", "project reason suites warnings not_tested"),
    runs.Revision: ("commit", "name subject"),
    runs.Invocation: ("ancestors", "config again unchecked"),
    runs.Gap: ("", "message advice"),
    runs.BuildView: ("side target status digest log", "name revision reason"),
    runs.JobView: ("phone status", "suite reason changes"),
    runs.Sweep: ("", "case metric best close moved_from"),
    runs.CaseView: (
        "status failure first_loads sustained cores",
        "name label build params reason known_failure metrics conditions differences files models",
    ),
    runs.MetricView: ("better", "group"),
    runs.FirstLoad: ("used_before", ""),
    runs.ComparisonView: ("role verdict", "against metric"),
    runs.ComparedSample: ("side", ""),
    runs.Noise: ("", "metric"),
    protocol.PhoneFacts: ("model soc gpu gpu_driver vulkan_features abi machines android os_build features", ""),
    protocol.Check: ("name status code side failure", "metric message detail advice"),
    protocol.File: ("sha256", "path"),
    protocol.LaunchRecord: ("side phase command failure throttled log", "artifacts"),
    protocol.SensorSample: ("temperature_source", ""),
    protocol.Sustained: ("", "metric"),
    protocol.ModelFacts: ("format", "architecture quantisation licence soc"),
    protocol.LibraryChange: ("base head", "against path"),
    protocol.DriverChange: ("", "against name base head"),
    protocol.EnergyNote: ("source", "reason"),
    protocol.Profile: ("per artifacts", "against cases problem"),
    protocol.ProfileRow: ("verdict fate", "name place others"),
    protocol.ProfiledLaunch: ("side log", "artifacts"),
    protocol.Quality: ("metric", "scorer"),
    protocol.QualityChange: ("role verdict", "against"),
    protocol.Flip: ("", ""),
    offload.Offload: ("backend unit extent weight_bytes", "model hardware subgraph_name"),
    offload.Acceleration: ("backend obstacle", ""),
}
