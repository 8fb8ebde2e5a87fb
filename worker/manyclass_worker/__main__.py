"""A worker of an embedded cluster: `python -m manyclass_worker NAME`.

It reads the server's address from its standard input, and ends when that closes.
"""

import logging
import os
import sys

from manyclass_core.process import importing, in_background


def _end_with_parent() -> None:
    sys.stdin.read()
    os._exit(0)


logging.disable()  # The server reports failures, and the terminal belongs to the parent.
with importing():
    from manyclass_core.warm_up import warm_up
    from manyclass_proto.connection import Endpoint
    from manyclass_worker.holdings import Holdings
    from manyclass_worker.worker import Worker

    warm_up()
if address := sys.stdin.readline().strip():
    in_background(_end_with_parent)
    endpoint = Endpoint(address, os.environ["MANYCLASS_TOKEN"])
    Worker(endpoint, Holdings(paths=True), name=sys.argv[1]).work()
