"""The messages between coordinator and worker.

Both sides speak exactly one version of the protocol, `VERSION`.
"""

from workers.protocol.attempts import (
    AttemptOutcome,
    CellResult,
    ClaimRequest,
    FinishReply,
    Hashes,
    Heartbeat,
    HeartbeatReply,
    Lease,
    OtherVersion,
    PhoneLoss,
    PluginKind,
    ResultReply,
    WorkerState,
)
from workers.protocol.base import (
    API,
    TASK,
    VERSION,
    WORKER_NAME,
    Message,
    Params,
    Phase,
    Role,
    Sha256,
    Side,
    Verdict,
    queue_of,
)
from workers.protocol.checks import BASELINE_RUN, RUN, Check, CheckCode, CheckStatus
from workers.protocol.files import File, Tree, is_library
from workers.protocol.orders import (
    BuildOrder,
    CasePlan,
    Cell,
    Claim,
    CMakeRecipe,
    JobOrder,
    LeaseOrder,
    Order,
    Pack,
    Profiling,
    Recipe,
    RepairOrder,
)
from workers.protocol.phones import (
    HELD_PREFIX,
    READY,
    Cluster,
    DeviceStatus,
    PhoneFacts,
    Sensors,
    SensorSample,
    is_wireless,
)
from workers.protocol.profiles import FlameFrame, Profile, ProfiledLaunch, ProfileRow
from workers.protocol.quality import Flip, Quality, QualityChange, QualityTask
from workers.protocol.results import (
    CaseResult,
    DriverChange,
    EnergyNote,
    EnergySource,
    LaunchRecord,
    LibraryChange,
    MetricComparison,
    ModelFacts,
    NotMeasured,
    Produced,
    SampleValue,
    Sustained,
)
