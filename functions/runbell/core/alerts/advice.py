"""One line on what to do next, for each cause of failure and each warning."""

from runbell.core.diagnosis.messages import ADVICE

NEXT_STEP = ADVICE | {
    "user_code": "Mend the error in the program, then run it again.",
    "queue_timeout": "Raise limits.queue, or add a fallback in another region.",
    "run_timeout": "Raise the limit, or save checkpoints and resume.",
    "silent": "Read its last lines for where it hung, or raise limits.silence.",
    "over_cost": "Raise limits.cost, or use cheaper machines.",
    "cost": "If that is too much, cancel it or give it a limit with `runbell update`.",
    "idle": "Read its last lines for where it hung, and check that it uses its accelerators.",
    "diverged": "Lower the learning rate, or check the data.",
    "expired": "Run it again.",
    "partial": "Its page in the console lists the inputs that failed.",
    "vanished": "The project's audit log shows who deleted it.",
    "unknown": "Read its log, and its page in the console.",
    "queue": "Wait, or cancel it and ask for another region or machine.",
    "run": "If that is too long, cancel it or give it a limit with `runbell update`.",
    "silence": "Read its last lines, and cancel it if it has hung.",
    "unreachable": "`runbell doctor` shows what Runbell cannot reach.",
    "cancel": "Cancel it in the console, since it may still be billed.",
}
