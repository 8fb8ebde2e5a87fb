# ruff: noqa: E402
import copy
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from threading import Event

import pytest

torch = pytest.importorskip("torch", reason="the torch extra is not installed")

from manyclass import InputError, Model, TrainingError
from manyclass.torch import join, load
from tests.client.torch.script import CLASSES, Network, rows, train
from tests.rig.rig import ROOT, TOKEN


@pytest.fixture
def threads(rig):
    """Joined last, when the server is gone and no script can be left waiting."""
    return rig.enter_context(ThreadPoolExecutor())


@pytest.fixture
def client(rig, threads):
    rig.server()
    return rig.client(patience=10)


@pytest.fixture
def start(client, threads):
    """Runs a worker's script in a thread."""
    return partial(threads.submit, train, client)


@torch.no_grad()
def top1(network, x, y):
    x, y = x.to(network.head.weight.device), y.to(network.head.weight.device)
    return float((network.head.logits(network.features(x)).argmax(1) == y).float().mean())


def pausing(network, step):
    """A loss that says when it has reached a step, and waits there until it is let go."""
    reached, released, steps = Event(), Event(), count()

    def loss(batch):
        if next(steps) == step:
            reached.set()
            released.wait(60)
        return network(*batch)

    return loss, reached, released


def test_two_workers_end_with_one_network_that_the_model_file_holds(
    client, start, device, tmp_path
):
    networks = [Network().to(device) for _ in range(2)]
    scripts = [start(networks[shard], shard, 2) for shard in (1, 0)]
    status = scripts[0].result()
    assert scripts[1].result().id == status.id and status.state == "succeeded"
    assert status.stage == 8 and status.step_size < 0.02 / 4
    x, y = (torch.cat(parts) for parts in zip(rows(100, 50), rows(100, 51), strict=True))
    assert top1(networks[0], x, y) == pytest.approx(status.valid_top1) and status.valid_top1 > 0.9

    client.run(status.id).download(tmp_path / "model")
    load(fresh := Network().to(device).eval(), tmp_path / "model")
    for name, tensor in networks[0].state_dict().items():
        for other in () if name.startswith("head.sampler.") else (networks[1], fresh):
            torch.testing.assert_close(other.state_dict()[name], tensor)
    features = fresh.features(x.to(device)).detach()
    labels, _ = Model.load(tmp_path / "model").top_k(features.cpu().numpy(), 1)
    assert labels.tolist() == fresh.head.top_k(features, 1)[0].tolist()
    with pytest.raises(InputError, match=r"differ in projection: shape \(12, 30\)"):
        load(Network(30), tmp_path / "model")


def test_buffers_average_and_label_counts_add(start):
    networks = [Network(), Network()]
    for shard, network in enumerate(networks):
        network.register_buffer("site", torch.zeros(()))
        network.register_buffer("mask", torch.tensor([-torch.inf, shard]))
        network.register_forward_pre_hook(
            lambda own, _, mark=shard: (own.site.fill_(mark), None)[1]
        )
    for script in [start(networks[shard], shard, 2, passes=2, valid=()) for shard in (0, 1)]:
        script.result()
    labels = torch.cat([rows(640, shard)[1] for shard in (0, 1)])
    assert torch.equal(networks[1].head.counts, 2 * labels.bincount(minlength=CLASSES))
    assert networks[1].site == 0.5 and networks[1].features[1].num_batches_tracked == 40
    assert networks[1].mask.tolist() == [-torch.inf, 1]


def test_the_proximal_term_holds_the_network_near_where_it_was(client):
    def distance(proximal):
        moved = copy.deepcopy(network)
        train(client, moved, passes=4, proximal=proximal, valid=())
        return [
            (a - b).norm() for a, b in zip(moved.parameters(), network.parameters(), strict=True)
        ]

    network = Network()
    assert sum(distance(100)) < sum(distance(0)) / 4


def test_a_compiled_network_trains_with_clipped_gradients_and_loads_into_a_plain_one(client):
    network, norms = Network(), []
    optimizer = torch.optim.Adam(network.parameters(), 0.02)

    def measure(*_):
        norms.append(torch.cat([p.grad.to_dense().flatten() for p in network.parameters()]).norm())

    optimizer.register_step_pre_hook(measure)
    compiled, batches = torch.compile(network, backend="eager"), [rows(32, n) for n in range(20)]
    status = join(compiled, optimizer, batches, name="", passes=8, max_grad_norm=0.1, client=client)
    load(plain := Network().eval(), client.run(status.id).result())
    assert max(norms) == pytest.approx(0.1, rel=1e-3) and top1(plain, *rows(500, 77)) > 0.9


def test_a_worker_killed_mid_run_rejoins_when_it_is_started_again(rig, client, start):
    survivor = start(Network(), 1, 2)
    command = [sys.executable, "-m", "tests.client.torch.script", rig.address, "0", "70"]
    killed = subprocess.run(command, cwd=ROOT, env=os.environ | {"MANYCLASS_TOKEN": TOKEN})
    (status,) = client.runs()
    assert killed.returncode == -signal.SIGKILL and not status.ended and status.stage > 1

    # An edited script is turned away, and does the run no harm.
    with pytest.raises(InputError, match="passes: 9 against 8"):
        train(client, Network(), 0, 2, passes=9)
    with pytest.raises(InputError, match="shards: 3 against 2"):
        train(client, Network(), 0, 3)

    again = train(client, network := Network(), 0, 2)
    assert again.id == survivor.result().id == status.id and again.state == "succeeded"
    assert top1(network, *rows(500, 7)) > 0.9


def test_the_run_outlasts_a_restart_of_the_server(rig, start):
    loss, reached, released = pausing(network := Network(), 70)
    script = start(network, loss=loss)
    assert reached.wait(60)
    rig.running.close()
    rig.server()
    released.set()
    status = script.result()
    assert "the server restarted" in rig.events(status)
    assert status.stage == 8 and top1(network, *rows(500, 7)) > 0.9


def test_a_cancelled_run_leaves_its_best_network(client, start):
    loss, reached, released = pausing(network := Network(), 70)
    script = start(network, loss=loss)
    assert reached.wait(60)
    client.run(client.runs()[0].id).cancel()
    released.set()
    status = script.result()
    assert status.state == "cancelled"
    assert top1(network, *rows(100, 50)) == pytest.approx(status.valid_top1)


def test_workers_that_bring_different_networks_are_told_how_they_differ(start):
    for script in [start(Network(hidden), shard, 2) for shard, hidden in enumerate((24, 30))]:
        with pytest.raises(InputError, match="shard 1 differs from shard 0 in projection"):
            script.result()


def test_a_loss_that_is_not_finite_fails_the_run_with_its_cause(client):
    network = Network()
    with pytest.raises(TrainingError, match="the loss is nan at a learning rate of"):
        train(client, network, loss=lambda batch: network(*batch) * torch.nan)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shard": 1}, "shard must be from 0 to 0"),
        ({"max_grad_norm": -1}, "max_grad_norm must be above 0"),
        ({"passes": 0}, "passes must be above 0"),
        ({"loader": iter([])}, "must have a length"),
        ({"valid": iter([])}, "more than once"),
        ({"module": torch.nn.Linear(2, 2)}, "must hold one ProjectedSoftmax"),
    ],
)
def test_a_script_that_cannot_work_is_refused_before_it_connects(arguments, message):
    network = Network()
    optimizer = torch.optim.SGD(network.parameters())
    given = {"module": network, "loader": [rows(8, 0)], "name": "toy", "passes": 1} | arguments
    with pytest.raises(InputError, match=message):
        join(optimizer=optimizer, **given)
