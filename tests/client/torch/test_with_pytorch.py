"""The head among PyTorch's other tools: it works, or one line says what to change."""

# ruff: noqa: E402
import copy

import pytest

torch = pytest.importorskip("torch", reason="the torch extra is not installed")

from torch import distributed
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from manyclass import InputError
from manyclass.torch import ProjectedSoftmax, clip_grad_norm_
from tests.client.torch.script import Network, rows


@pytest.mark.parametrize("name", ["head.weight", "features.0.weight"])
def test_one_tensor_is_clipped_as_pytorch_clips_it(name):
    network = Network()
    network(*rows(32, 0)).backward()
    ours = network.get_parameter(name)
    theirs = torch.zeros_like(ours, requires_grad=True)
    theirs.grad = ours.grad.to_dense().clone()
    norm = torch.nn.utils.clip_grad_norm_(theirs, 1e-3)
    assert norm > 2e-3
    torch.testing.assert_close(clip_grad_norm_(ours, 1e-3), norm)
    torch.testing.assert_close(ours.grad.to_dense(), theirs.grad)


def test_training_and_recovery_ignore_the_default_device(device):
    def trained_and_recovered(head):
        optimizer = torch.optim.Adam(head.parameters(), fused=True)
        for _ in range(3):
            optimizer.zero_grad()
            head(x, y).backward()
            optimizer.step()
        return head.recover([(x, y)]).weight

    head = ProjectedSoftmax(12, 40, width=3, draws=10, device=device)
    x, y = (part.to(device) for part in rows(2000, 0))
    torch.manual_seed(1)
    expected = trained_and_recovered(copy.deepcopy(head))
    torch.manual_seed(1)
    with torch.device("meta" if device == "cpu" else device):  # as `set_default_device` does
        found = trained_and_recovered(head)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("draws", [None, 10])
def test_checkpointing_counts_labels_once_and_a_sampled_head_is_told_to_stay_out(reentrant, draws):
    head = ProjectedSoftmax(12, 40, draws=draws)
    x, y = rows(32, 0)
    loss = checkpoint(head, x.requires_grad_(), y, use_reentrant=reentrant)
    if draws:
        with pytest.raises(InputError, match="outside the checkpointed part"):
            loss.backward()
    else:
        loss.backward()
        torch.testing.assert_close(x.grad, torch.autograd.grad(head.eval()(x, y), x)[0])
    assert torch.equal(head.counts, y.bincount(minlength=40))


def test_second_derivatives_are_refused_rather_than_left_out():
    x, y = rows(32, 0)
    with pytest.raises(InputError, match="draws=None"):
        torch.autograd.grad(Network()(x.requires_grad_(), y), x, create_graph=True)


def test_a_compiled_optimiser_step_is_told_to_leave_the_head_out_and_then_works():
    network = Network()
    network(*rows(32, 0)).backward()
    with pytest.raises(InputError, match="an optimiser of their own"):
        torch.compile(torch.optim.Adam(network.parameters()).step, backend="eager")()
    before = copy.deepcopy(network)
    compiled = torch.optim.Adam(network.features.parameters())
    torch.compile(lambda: compiled.step(), backend="eager")()
    torch.optim.Adam(network.head.parameters()).step()
    assert not torch.equal(network.features[0].weight, before.features[0].weight)
    assert not torch.equal(network.head.weight, before.head.weight)


def test_distributed_data_parallel_is_told_to_take_dense_gradients_and_then_works(
    request, monkeypatch
):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", store=distributed.HashStore(), world_size=1, rank=0)
    request.addfinalizer(distributed.destroy_process_group)
    with pytest.raises(InputError, match="sparse=False"):
        DistributedDataParallel(Network())(*rows(32, 0))
    network = Network()
    network.head.sparse = False
    wrapped = DistributedDataParallel(network)
    for seed in range(2):
        wrapped(*rows(32, seed)).backward()
    assert network.head.weight.grad.any()
