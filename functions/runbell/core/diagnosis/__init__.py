"""Why a remote job ended. docs/failures.md describes the rules, and how to add one.

The backend's error text (`vertex`) says how the job ended. Its output says why: `lines` cleans it, `failures`
finds each error in it, `root` picks the one that ended the job, and `excerpts` and `messages` word it.
"""

from runbell.adapters.vertex.error_text import refusal_cause
from runbell.core.diagnosis.endings import blamed_replica, diagnose, refusal
from runbell.core.diagnosis.root import shows_an_error

__all__ = ["blamed_replica", "diagnose", "refusal", "refusal_cause", "shows_an_error"]
