"""Logs in the shapes that launchers, frameworks and languages print, and the words that each must give."""

import pytest

from tests.support.failure_logs import (
    BAR,
    CAUSED,
    GLOO,
    HANDLING,
    RAISED,
    ROOT,
    SETTINGS,
    START,
    STEPS,
    WATCHDOG,
    called,
    check_root,
    graph,
    mixed,
    torchrun,
    traceback,
)

ERRORS = {
    "torchrun's record": (torchrun(recorded=RAISED), ROOT),
    "the first rank to fail": (traceback(ROOT, "[rank3]: ") + traceback("OSError: x", "[rank0]: "), ROOT),
    "ranks with no prefix": (mixed(traceback(GLOO), RAISED), ROOT),
    "a child's last words": (["t.py: error: unrecognized arguments: --x", *torchrun(2)], "arguments: --x"),
    "a child's plain exit": (["There are 3 labels", *traceback(GLOO), *torchrun()], "There are 3 labels"),
    "a command": (called("returned non-zero exit status 3"), "'t.py']' returned non-zero exit status 3"),
    "spawn": (
        [
            *traceback("ProcessRaisedException: \n\n-- Process 0 terminated with the following error:"),
            *traceback(ROOT, function="_wrap"),
            *SETTINGS,
        ],
        ROOT,
    ),
    "a data loader": (
        [
            *traceback("KeyError: Caught KeyError in DataLoader worker process 0."),
            "Original " + RAISED[0],
            *traceback(ROOT, function="_loop")[1:],
        ],
        ROOT,
    ),
    "ray": (
        [
            "ray.exceptions.RayTaskError(KeyError): ray::_Inner.train() (pid=7, ip=10.0.0.2)",
            *traceback("ray.exceptions.RayTaskError(KeyError): ray::Worker.run() (pid=8)", function="train")[
                1:
            ],
            *traceback(ROOT, function="loop")[1:],
            *CAUSED,
            *traceback("ray.train.base_trainer.TrainingFailedError: The Ray Train run failed."),
            'To continue this run, you can use: `TorchTrainer.restore("/out")`.',
        ],
        ROOT,
    ),
    "ray tune": (
        [
            "2026-01-02 03:04:05,6\tERROR tune_controller.py:1 -- Trial task failed for trial t_0",
            *traceback(
                "ray.exceptions.RayTaskError(KeyError): ray::Func.train() (pid=8)", function="resolve"
            ),
            *traceback(ROOT, function="loop")[1:],
            *["Trial t_0 errored after 0 iterations", "Trial status: 1 ERROR", "Current time: 03:04"],
            *[f"│ t_{n}   ERROR   iter 1   loss 0.3 │" for n in range(30)],
            *traceback("ray.tune.error.TuneError: ('Trials did not complete', [t_0])"),
        ],
        ROOT,
    ),
    "a graph": (
        graph(
            "InvalidArgumentError", "Node: 'a/b'", "indices[3] = 9 is not in [0, 9)", "\t [[{{node a/b}}]]"
        ),
        "indices[3] = 9",
    ),
    "a graph's root errors": (
        graph(
            "UnknownError",
            "2 root error(s) found.",
            "  (0) UNKNOWN:  bad JPEG",
            "\t [[{{node a}}]]",
            "0 successful operations.",
        ),
        "bad JPEG",
    ),
    "a graph's Python function": (
        graph("UnknownError", ROOT, *traceback(ROOT, function="__call__"), "\t [[{{node PyFunc}}]]"),
        ROOT,
    ),
    "keras": (
        traceback(
            "ValueError: Exception encountered when calling Dense.call().\n\nExpected 3 axes\n\n"
            "Arguments received by Dense.call():\n  • x=None"
        ),
        "Expected 3 axes",
    ),
    "autograph": (
        traceback(
            'ValueError: in user code:\n\n    File "k.py", line 3, in step  *\n        go()\n\n'
            "    ValueError: Shapes differ"
        ),
        "Shapes differ",
    ),
    "pydantic": (
        traceback(
            "ValidationError: 2 validation errors for Run\nbatch\n  Field required\n"
            "    For further information visit https://a.example\nloss\n  Not a loss"
        ),
        "Not a loss",
    ),
    "a message that starts on the next line": (
        traceback("ImportError: \nAutoModel requires torch"),
        "requires torch",
    ),
    "paragraphs": (
        traceback("hub.NotFoundError: 401 Client Error.\n\nRepository Not Found for url: x"),
        "Repository Not Found",
    ),
    "yaml": (
        traceback(
            "yaml.ScannerError: while scanning a key\n  in \"c.yaml\", line 3\ncould not find expected ':'"
        ),
        "could not find",
    ),
    "nccl's own fault": (
        traceback(
            "DistBackendError: NCCL error in: a.cpp:9, invalid usage\n"
            "ncclInvalidUsage: This reflects invalid usage.\nLast error:\nDuplicate GPU detected"
        ),
        "Duplicate GPU",
    ),
    "a cause": (
        [*traceback(ROOT, function="row"), *CAUSED, *traceback("BuildError: no dataset")],
        f"BuildError: no dataset (caused by {ROOT})",
    ),
    "a lost connection as the cause": (
        [*traceback(GLOO, function="get"), *CAUSED, *RAISED],
        "closed by peer",
    ),
    "a cause far above": (
        [*traceback(ROOT, function="row"), *CAUSED, *RAISED[:1], *RAISED[1:3] * 30, "BuildError: x"],
        ROOT,
    ),
    "a handler's error": (
        [*RAISED, *HANDLING, *traceback("OSError: x")],
        f"OSError: x (while handling {ROOT})",
    ),
    "a group": (
        [
            "  + Exception Group " + RAISED[0],
            *traceback("ExceptionGroup: tasks (2 sub-exceptions)", "  | ")[1:],
            "  +-+---------------- 1 ----------------",
            *traceback(ROOT, "    | ", "task"),
            "    +---------------- 2 ----------------",
            "    | OSError: x",
            "    +------------------------------------",
        ],
        f"{ROOT}; also OSError: x",
    ),
    "an error that was logged, then raised": (
        ["ERROR no speaker", *RAISED, "Exception in thread a:", *traceback("OSError: x", function="run")],
        ROOT,
    ),
    "a caught error, then a complaint": (
        [*traceback(ROOT, function="main"), "bye", "ERROR Stopped"],
        f"{ROOT}; also ERROR Stopped",
    ),
    "a thread that the program waited for": (
        ["Exception in thread a:", *traceback(ROOT, function="run"), *traceback("TimeoutError: x")],
        ROOT,
    ),
    "rich": (
        [
            "╭──── Traceback (most recent call last) ────╮",
            "│ t.py:1 in <module> │",
            "╰────╯",
            "Oops: a long",
            "message",
        ],
        "Oops: a long message",
    ),
    "hydra": (["Error executing job with overrides: []", *traceback(ROOT, function="main"), *SETTINGS], ROOT),
    "hydra's target": (["Error in call to target 'a.B':", "TypeError('no size')", "full_key: b"], "no size"),
    "java": (
        [
            'Exception in thread "main" java.lang.RuntimeException: stage 3',
            *["\tat a.Main.run(Main.java:9)"] * 60,
            "Caused by: java.io.IOException: no such table",
            *["\tat a.Table.open(Table.java:2)"] * 60,
            "\t... 12 more",
        ],
        "no such table",
    ),
    "spark": (
        [
            *traceback("py4j.protocol.Py4JJavaError: An error occurred while calling o1.fit."),
            ": org.apache.spark.SparkException: no such table",
            *["\tat a.B.c(B.scala:9)"] * 60,
        ],
        "no such table",
    ),
    "node": (
        [
            "/a.js:1",
            "  throw e;",
            "  ^",
            "",
            "TypeError [ERR_X]: no path",
            *["    at f (/a.js:1:7)"] * 30,
            "  code: 'ERR_X'",
            "}",
            "",
            "Node.js v22.1.0",
        ],
        "no path",
    ),
    "go": (
        [
            "panic: no rows",
            "",
            "goroutine 1 [running]:",
            "main.load(0x1)",
            "\t/a.go:9 +0x1d",
            "exit status 2",
        ],
        "no rows",
    ),
    "r": (
        ["Error in read(x) : ", "  no such column", "Calls: main -> read", "Execution halted"],
        "no such column",
    ),
    "a device's assertion": (
        ["a.cu:9: thread: [3,0,0] Assertion `t < classes` failed."] * 3
        + traceback("RuntimeError: CUDA error: device-side assert triggered"),
        "t < classes",
    ),
    "an error on a bar's line": ([BAR + "\r" + BAR + "the data ran out"], "the data ran out"),
    "an error on a long bar's line": ([(BAR + "\r") * 2000 + BAR + "ERROR no rows", BAR], "ERROR no rows"),
    "an error on a Keras bar's line": (
        ["3/9 [====>......] - ETA: 2s - loss: nanFATAL no rows"],
        "FATAL no rows",
    ),
    "last words on a Keras bar's line": (
        ["3/9 ━━━━━━ 2s 9ms/step - loss: 0.5123The data ran out"],
        "The data ran out",
    ),
    "a rank's traceback on a bar's line": (
        [BAR + "[rank0]: " + RAISED[0], *traceback("Oops: x", "[rank0]: ")[1:]],
        "Oops: x",
    ),
    "a timeout with no root in sight": (STEPS + WATCHDOG + torchrun(-6), "collective operation timeout"),
    "a restart": ([*START, *STEPS, *RAISED, *START, *STEPS[:30]], ROOT),
    "a restart after a caught error": (
        [*START, "ERROR Stopping", *traceback(ROOT, function="main"), *START],
        ROOT,
    ),
    "a restart after a complaint": ([*START, "ERROR no rows", *START], "no rows"),
    "a restart after a plain exit": ([*START, "There are 3 labels", *START[:9]], "There are 3 labels"),
    "a restart that fails anew": ([*START, *RAISED, *START[:5], *traceback("FileExistsError: /out")], ROOT),
    "a restart of a long run": ([*STEPS, *RAISED, *START], ROOT),
    "a restart with a banner": (
        [*STEPS, *RAISED, "== CUDA ==", *START, *STEPS, "Could not reach the hub"],
        ROOT,
    ),
    "a restart with times": (
        [*(f"03:04:05 {x}" for x in START), *RAISED, *(f"03:09:41 {x}" for x in START + STEPS)],
        ROOT,
    ),
}


@pytest.mark.parametrize("name", ERRORS)
def test_the_message_and_the_alerts_lines_hold_the_root(name):
    lines, said = ERRORS[name]
    check_root(lines, 1, said, unsaid=["ChildFailedError", "SIGKILL"])
