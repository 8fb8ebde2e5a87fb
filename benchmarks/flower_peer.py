"""Flower's side of `benchmarks.round_trip`. Run by the Python of an environment that has flwr.

    python benchmarks/flower_peer.py server ADDRESS ROUNDS WORKERS CLASSES WIDTH LAYERS
    python benchmarks/flower_peer.py client ADDRESS

This is Flower's streaming gRPC server, with no SuperLink between it and its clients, and FedAvg's
in-place aggregation. The server prints the time at which each round ended.
"""

import json
import os
import sys
import time

# Before Flower loads, or it calls home.
os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}

import numpy as np
from flwr.client import NumPyClient, start_client
from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import ServerConfig, start_server
from flwr.server.strategy import FedAvg


class Stepper(NumPyClient):
    def fit(self, parameters, config):
        return [layer + 1 for layer in parameters], 1, {}


class Timed(FedAvg):
    """The model is read back only after the last round has been timed."""

    def __init__(self, rounds: int, **options) -> None:
        super().__init__(fraction_evaluate=0, **options)
        self.rounds, self.ends = rounds, []

    def evaluate(self, server_round, parameters):
        self.ends.append(time.monotonic())
        if server_round == self.rounds:
            assert all((layer == self.rounds).all() for layer in parameters_to_ndarrays(parameters))


def serve(address: str, rounds: int, workers: int, classes: int, width: int, layers: int) -> None:
    model = np.array_split(np.zeros((classes, width), np.float32), layers)
    strategy = Timed(
        rounds,
        min_fit_clients=workers,
        min_available_clients=workers,
        initial_parameters=ndarrays_to_parameters(model),
    )
    start_server(server_address=address, config=ServerConfig(rounds), strategy=strategy)
    print(json.dumps(strategy.ends[1:]))


if __name__ == "__main__":
    role, address, *numbers = sys.argv[1:]
    if role == "server":
        serve(address, *map(int, numbers))
    else:
        start_client(server_address=address, client=Stepper().to_client(), insecure=True)
