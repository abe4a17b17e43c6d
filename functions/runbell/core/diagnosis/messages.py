"""The one line that tells a person why a job failed."""

from runbell.core.diagnosis.account import Account
from runbell.core.diagnosis.excerpts import last_line, summary
from runbell.core.diagnosis.root import Finding
from runbell.core.diagnosis.signals import Signal
from runbell.core.text import one_line

MAX_MESSAGE = 400
_MAX_BEFORE_ADVICE = 320

ADVICE = {
    "out_of_memory": "Use a machine with more memory, or a smaller batch.",
    "out_of_disk": "Use a larger boot disk, or write less to it.",
    "stockout": "It may also fit later, or on another machine.",
    "preempted": "Allow more attempts, or use strategy STANDARD.",
    "quota": "Put a queue before that quota (`runbell queue`), ask for more, or use another region.",
    "permission": "Grant the access that it names, then rerun.",
    "internal": "The fault is the platform's, so a rerun may work.",
    "invalid_spec": "Correct the job and submit it under a new id.",
}


def advise(cause: str, message: str) -> str:
    return f"{one_line(message, _MAX_BEFORE_ADVICE).rstrip('.,')}. {ADVICE[cause]}"


def explain(cause: str, account: Account, finding: Finding, silence: str) -> str:
    """All text must be masked already. `silence` is what to say if the log shows nothing."""
    sentences, failure = _where(account), finding.failure
    if account.cause in ADVICE:
        if (account.cause, cause) == ("stockout", "preempted"):
            sentences.append("Its Spot machine was taken back")
        words = _first_sentences(account.words) or "The backend gave only an error code"
        return advise(cause, ". ".join([*sentences, words]))
    if account.replica and finding.replicas and account.replica not in finding.replicas:
        sentences.append(f"This is from the log of {one_line(', '.join(finding.replicas), 50)}")
    if cause in ADVICE and failure:
        room = _MAX_BEFORE_ADVICE - len(". ".join([*sentences, ""]))
        return advise(cause, ". ".join([*sentences, summary(failure, room)]))

    if account.could_not_start:
        sentences.append("The container could not start. Check its command")
    elif account.exit_code is not None:
        why = f" ({account.signal.name}: {account.signal.meaning})" if account.signal else ""
        sentences.append(f"Exited with status {account.exit_code}{why}")
    elif account.words or cause == "unknown":
        words = account.words or "The job failed, and the backend gave no reason."
        if finding.standing != "root":
            return ". ".join([*sentences, words])
        sentences += [one_line(words, 150).rstrip("."), "Its last error"]
    if (reported := finding.signal) and reported is not account.signal and finding.standing != "root":
        sentences.append(f"A process got {reported.name} ({reported.meaning})")
    return _with_reason(". ".join(sentences), finding, account.signal or reported, silence)


def _where(account: Account) -> list[str]:
    sentences = []
    if account.tasks is not None:
        names = one_line(account.tasks, 100)
        sentences.append(f"Task{'s' * (',' in names)} {names} failed" if names else "A task failed")
    if account.trial:
        sentences.append(f"Trial {account.trial} failed")
    return sentences


def _first_sentences(words: str) -> str:
    """The platform gives the reason first and its own advice after, so it is the end that can go."""
    end = words.rfind(". ", 100, _MAX_BEFORE_ADVICE) if len(words) > _MAX_BEFORE_ADVICE else -1
    return words if end < 0 else words[:end]


def _with_reason(lead: str, finding: Finding, signal: Signal | None, silence: str) -> str:
    (lines, roles, _), failure, index = finding.reading, finding.failure, last_line(finding)
    last = None if index is None else lines[index].text
    if failure and finding.standing == "survived":
        lead += ". Its last exception, which it may have survived"
    before = f"{lead}: " if lead else ""
    room = MAX_MESSAGE - len(before)
    # The process that died first may have said why in an ordinary line, just before its peer's error.
    telling = index is not None and index < (failure.end if failure else 0) and roles[index] != "progress"
    if failure and finding.standing != "wrapper" and not (finding.standing == "fallout" and telling):
        return before + summary(failure, room)
    # A wrapper with no message of its own, such as torchrun's, is not worth a word.
    if failure and not failure.parts[0].text.endswith(":"):
        after = f". Before that: {one_line(last, 120)}" if last else ""
        return before + summary(failure, room - len(after)).rstrip(".") + after
    if last and (signal or failure):
        return f"{lead}. Its last line: {last}"
    if signal:
        return f"{lead}."
    last = last or next((line.text for line in reversed(lines) if line.text), None)
    return before + last if last else f"{lead}. {silence}"
