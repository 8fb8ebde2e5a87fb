"""The training step stays on its device, costs in proportion to its batch, and resumes."""

# ruff: noqa: E402
import copy
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import pytest

torch = pytest.importorskip("torch", reason="the torch extra is not installed")

from safetensors.torch import load, save
from torch import optim
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from manyclass.torch import ProjectedSoftmax, clip_grad_norm_

CLASSES = 50_000
OPTIMISERS = {
    "sgd": partial(optim.SGD, lr=0.1, momentum=0.9),
    "fused adamw": partial(optim.AdamW, lr=0.1, fused=True),
    "adam": partial(optim.Adam, lr=0.1),
    "adagrad": optim.Adagrad,
    "rmsprop": optim.RMSprop,
}
on_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def batch(seed, rows=48, labels=40, device="cpu"):
    """Labels repeat, and some are ignored."""
    random = torch.Generator().manual_seed(seed)
    y = torch.randint(labels, (rows,), generator=random)
    y[torch.rand(rows, generator=random) < 0.1] = -100
    return torch.randn(rows, 16, generator=random).to(device).requires_grad_(), y.to(device)


def step(head, optimizer, *batches, autocast=False):
    optimizer.zero_grad()
    for x, y in batches:
        with torch.autocast(x.device.type, torch.bfloat16, autocast):
            loss = head(x, y)
        loss.backward()
    clip_grad_norm_(head.parameters(), 1)
    optimizer.step()
    return loss.detach()


class Calls(TorchDispatchMode):
    """The operators called, with their results' shapes, and those that would wait for a device."""

    def __init__(self, on_host):
        super().__init__()
        self.on_host, self.shapes, self.waits = on_host, [], []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        with self:  # In inference mode, an operator that is made of others arrives whole.
            if (result := operator.decompose(*args, **kwargs or {})) is not NotImplemented:
                return result
        result, name = operator(*args, **kwargs or {}), operator.overloadpacket.__name__
        if name.startswith("index"):  # which has a dynamic shape only for a mask
            waits = any(getattr(each, "dtype", 0) is torch.bool for each in tree_leaves(args[1]))
        else:
            tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
            waits = "coalesce" in name.split("_") or tags & set(operator.tags)
        if waits and not any(args[0] is each for each in self.on_host):
            self.waits.append(name)
        self.shapes.append([name, *(getattr(each, "shape", 0) for each in tree_leaves(result))])
        return result


class NoCopies(TorchFunctionMode):
    """These reach no operator on a CPU."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        assert function.__name__ not in ("cpu", "numpy", "tolist", "__array__", "tensor")
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("options", [{}, {"sparse": False}, {"draws": None}], ids=str)
@pytest.mark.parametrize("make", OPTIMISERS.values(), ids=OPTIMISERS)
def test_an_ordinary_step_would_never_wait_for_a_device_and_has_the_same_shapes(make, options):
    head = ProjectedSoftmax(16, 4000, **{"width": 8, "draws": 30} | options)
    optimizer, shapes = make(head.parameters()), []
    step(head, optimizer, batch(0))
    # Unless it is fused, an optimiser keeps its count of steps on the host.
    on_host = [state.get("step") for state in optimizer.state.values()]
    for rows in (batch(1, labels=2), batch(2, labels=4000)):
        with NoCopies(), Calls(on_host) as calls:
            step(head, optimizer, rows)
        assert not calls.waits
        shapes.append(calls.shapes)
    assert shapes[0] == shapes[1]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_that_check_sees_what_waits(mode):
    y, sparse = torch.ones(1), torch.cat([torch.ones(1).to_sparse()] * 2)
    for wait in (y.item, y.__bool__, y.nonzero, y.unique, lambda: y[y > 0], sparse.coalesce):
        with mode(), Calls([]) as calls:
            wait()
        assert calls.waits


@on_cuda
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("make", OPTIMISERS.values(), ids=OPTIMISERS)
def test_an_ordinary_step_never_waits_for_cuda(make, autocast):
    head = ProjectedSoftmax(16, 10**6, width=8, draws=30, device="cuda")
    optimizer = make(head.parameters())
    batches = [batch(seed, 1500, device="cuda") for seed in range(10)]
    step(head, optimizer, batches[0], autocast=autocast)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for rows in batches:
            step(head, optimizer, rows, autocast=autocast)
        step(head, optimizer, *batches[:2], autocast=autocast)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@on_cuda
def test_a_label_out_of_range_is_an_error_on_cuda_too():
    script = """if True:
        import torch
        from manyclass.torch import ProjectedSoftmax

        head = ProjectedSoftmax(4, 5000, device="cuda")
        for label in [1] * 8 + [-1]:
            print(head(torch.ones(1, 4).cuda(), torch.tensor([label]).cuda()).item())
    """
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.returncode and "a label is not from 0 to 4999" in run.stdout + run.stderr


def test_four_times_the_batch_is_four_times_the_arithmetic():
    def arithmetic(rows):
        head = ProjectedSoftmax(16, CLASSES, width=8)
        optimizer = optim.Adam(head.parameters())
        with FlopCounterMode(display=False) as products, Calls([]) as calls:
            step(head, optimizer, batch(0, rows, CLASSES))
        sizes = [each for call in calls.shapes for each in call if isinstance(each, torch.Size)]
        return products.get_total_flops(), sum(size.numel() for size in sizes)

    for small, large in zip(arithmetic(1024), arithmetic(4096), strict=True):
        assert 2 * small < large <= 4 * small


@contextmanager
def deterministic():
    """A GPU otherwise sums a class's gradients in any order."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@deterministic()
@pytest.mark.parametrize("stop", [1, 9])
def test_a_resumed_script_takes_the_same_steps(device, stop):
    def script():
        torch.manual_seed(0)
        head = ProjectedSoftmax(16, 3000, width=8, draws=30, device=device)
        return head, optim.AdamW(head.parameters(), 0.05)

    batches = [batch(seed, labels=300, device=device) for seed in range(25)]
    whole, first, second = script(), script(), script()
    torch.manual_seed(0)
    expected = [step(*whole, rows) for rows in batches]
    torch.manual_seed(0)
    found = [step(*first, rows) for rows in batches[:stop]]
    second[0].load_state_dict(load(save(first[0].state_dict())))
    second[1].load_state_dict(first[1].state_dict())
    found += [step(*second, rows) for rows in batches[stop:]]
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    torch.testing.assert_close(second[0].state_dict(), whole[0].state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("into", ["a trained head", "a head on the meta device"])
def test_state_without_a_sampler_as_release_0_1_saved_it_loads_and_trains(into):
    shapes = {"weight": (3000, 8), "bias": (3000,), "projection": (8, 16)}
    state = {name: torch.randn(shape) for name, shape in shapes.items()}
    state["counts"] = torch.full((3000,), 2)
    make = partial(ProjectedSoftmax, 16, 3000, width=8, draws=30)
    head, fresh = make(device="meta" if "meta" in into else "cpu"), make()
    if into == "a trained head":
        head(*batch(0))
    losses = []
    for each in (head, fresh):
        each.load_state_dict(copy.deepcopy(state), assign="meta" in into)
        torch.manual_seed(1)
        losses.append([step(each, optim.Adam(each.parameters()), batch(n)) for n in range(3)])
    assert losses[0] == losses[1] and head.counts.sum() > 6000
