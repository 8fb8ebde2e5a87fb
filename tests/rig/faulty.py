"""`python -m tests.rig.faulty FAULT ARGUMENTS...` is `manyclass ARGUMENTS...` with a fault armed.

It knows the toy plan. Just before the fault fires, it prints "fired".
"""

import os
import signal
import sys
import time
from itertools import count

from manyclass.cli.main import main
from manyclass_core.engine.work import Work
from tests.rig import toy  # noqa: F401


def fire(number=signal.SIGKILL):
    print("fired", flush=True)
    os.kill(os.getpid(), number)


def fire_soon():
    """Once what other threads have under way has got through."""
    time.sleep(0.3)
    fire()


def before_call(owner, name, nth, action):
    original, calls = getattr(owner, name), count(1)

    def wrapped(*arguments, **keywords):
        if next(calls) == nth:
            action()
        return original(*arguments, **keywords)

    setattr(owner, name, wrapped)


def arm(fault):
    from manyclass_proto import bundles

    match fault:
        case "dies-pulling":  # between the manifest and the data of its second pull
            from manyclass_worker.replica import Replica

            before_call(Replica, "catch_up", 2, lambda: before_call(bundles, "_data_of", 1, fire))
        case "dies-stepping" | "freezes":
            number = signal.SIGSTOP if fault == "freezes" else signal.SIGKILL
            before_call(Work, "random", 5, lambda: fire(number))
        case "dies-pushing":  # between the row ids and the values of its fifth update
            before_call(bundles, "_data_prefix", 10, fire_soon)
        case "dies-mid-round":
            from manyclass_server.runs.driver import Driver

            before_call(Driver, "deliver", 3 * 5 + 2, fire_soon)
        case "dies-mid-checkpoint":  # with a stage's arrays written, but not its manifest
            from manyclass_server.runs.checkpoint import Checkpoint

            before_call(Checkpoint, "_sync_folder", 7, fire)
        case _:
            assert fault == "none"


if __name__ == "__main__":
    arm(sys.argv.pop(1))
    main()
