"""What a test may change about the services, at any time. `Emulator` has each as an attribute."""

from dataclasses import dataclass, field


@dataclass(eq=False)
class Switches:
    list_lag: float = 0.0  # Seconds for which a new job is missing from lists.
    refuse_compound_filters: bool = False  # A job list takes one comparison at most.
    refuse_read_masks: bool = False
    start_time_with_running: bool = False  # Otherwise the real start shows only once the job has ended.
    bucket_locations: dict[str, str] = field(default_factory=dict)  # By the bucket's name.
    missing_machines: dict[str, list[str]] = field(default_factory=dict)  # Types or accelerators, by region.
    sample_lag: float = 180.0  # Seconds that a sample of utilisation takes to reach Monitoring.
    model_upload_time: float = 1.0  # Seconds before an uploaded version exists. The service takes minutes.
    empty_log_pages: int = 0
    submarine_token: str | None = None
    submarine_pods: bool = True
