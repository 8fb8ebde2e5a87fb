"""Real servers and workers for one test, as threads or as processes, all ended with it."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from manyclass import Client
from manyclass_core.process import in_background
from manyclass_proto.connection import Connection, Endpoint
from manyclass_server.access import Access
from manyclass_server.config import Config
from manyclass_server.coordination.coordinator import Timing
from manyclass_server.server import Server
from manyclass_worker.worker import Worker

TOKEN = "a-token-for-tests"
ROOT = Path(__file__).parents[2]


def until(condition, seconds=60):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


class Rig(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.state = folder / "state"
        self.address = "127.0.0.1:0"
        self.tls = False

    def server(self, **config):
        """In this process. Another takes the same address and state."""
        config = {"access": Access(TOKEN), "timing": Timing(heartbeat=0.1)} | config
        self.running = self.enter_context(Server(Config(self.state, grpc=self.address, **config)))
        self.address, self.url = self.running.address, self.running.url
        self.store = self.running.monitor.store
        return self.running

    def worker(self, name, address=None, wait=True, **arguments):
        """In this process. Unless told not to `wait`, it has joined when this returns."""
        worker = Worker(Endpoint(address or self.address, TOKEN, self.tls), name=name, **arguments)
        self.callback(in_background(worker.work).join)
        self.callback(worker.stop)
        if wait:
            self.await_worker(name)
        return worker

    def await_worker(self, name):
        with Client(self.address, TOKEN, tls=self.tls) as client:
            until(lambda: name in [worker.name for worker in client.workers()])

    def client(self, token=TOKEN, **arguments):
        return self.enter_context(Client(self.address, token, tls=self.tls, **arguments))

    def connection(self, token=TOKEN):
        connection = Connection(Endpoint(self.address, token, self.tls))
        self.callback(connection.close)
        return connection

    def events(self, run):
        return "\n".join(event.text for event in self.store.events(run.id))

    def process(self, *arguments, fault="none", **options):
        command = [sys.executable, "-m", "tests.rig.faulty", fault, *map(str, arguments)]
        environment = os.environ | {"MANYCLASS_TOKEN": TOKEN} | options.pop("env", {})
        process = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True, **options
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def server_process(self, *flags, fault="none"):
        places = "--state", self.state, "--grpc", self.address, "--http", "127.0.0.1:0"
        process = self.process("server", *places, *flags, fault=fault)
        words = process.stdout.readline().replace(",", "").split()
        self.address, self.url = words[2], words[5]
        return process

    def worker_process(self, name, *flags, **options):
        process = self.process(
            "worker", "--server", self.address, "--name", name, *flags, **options
        )
        self.await_worker(name)
        return process
