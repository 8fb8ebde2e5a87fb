"""Runs a command, and turns the package's errors into exit statuses."""

import gc
import os
import signal
import sys
from contextlib import nullcontext
from typing import NoReturn

from manyclass.keeper import head_start
from manyclass_core.errors import InputError, ManyClassError, printable
from manyclass_core.process import importing


def main() -> None:
    signal.signal(signal.SIGTERM, _interrupt)
    try:
        # Loading and parsing the commands takes a sixth of a small run, so a cluster does not wait.
        with head_start() if _may_train_here(sys.argv[1:]) else nullcontext():
            with importing():
                from manyclass.cli.app import app

            app(prog_name="manyclass")
    except (ManyClassError, OSError) as error:
        print(f"manyclass: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        # Python would search every library's objects for garbage as it exits. PyTorch counts on it.
        if "torch" not in sys.modules:
            gc.freeze()


def _may_train_here(words: list[str]) -> bool:
    """A guess, which costs only time if it is wrong."""
    elsewhere = any(word.startswith(("--server", "--help")) for word in words)
    trains = words[:1] in (["train"], ["demo"], ["audit"])
    return trains and not (elsewhere or os.getenv("MANYCLASS_SERVER"))


def _interrupt(*details: object) -> NoReturn:
    """SIGTERM is Ctrl-C, but only once: `timeout` sends two, and a second would discard a model."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt
