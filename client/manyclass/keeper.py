"""Starts the child behind a LocalCluster, whose own code is in `embedded`."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from manyclass_core.process import thread_environment

_spare: list[subprocess.Popen[str]] = []


def start_keeper() -> subprocess.Popen[str]:
    """It loads the libraries, and then waits to be told what cluster to keep."""
    if _spare:
        return _spare.pop()
    path = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "manyclass.embedded"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | thread_environment(1) | path,
        start_new_session=True,  # and so deaf to Ctrl-C
    )


@contextmanager
def head_start() -> Iterator[None]:
    """Start the next cluster's keeper now, and end it if no cluster has come for it."""
    _spare.append(start_keeper())
    try:
        yield
    finally:
        if _spare:
            with _spare.pop() as unused:
                unused.kill()
