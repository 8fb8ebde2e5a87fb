"""The server of an embedded cluster: `python -m manyclass_server FOLDER`.

It prints where it listens, and ends, removing the folder, when its standard input closes.
"""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from manyclass_core.process import importing

folder = Path(sys.argv[1])
with importing():
    from manyclass_core.warm_up import warm_up
    from manyclass_server.access import Access
    from manyclass_server.config import Config
    from manyclass_server.server import Server

    warm_up()
    server = Server(Config(folder, Access(os.environ["MANYCLASS_TOKEN"]), embedded=True))
    with suppress(BrokenPipeError):
        print(server.address, server.url, flush=True)
sys.stdin.read()
shutil.rmtree(folder, ignore_errors=True)
os._exit(0)
