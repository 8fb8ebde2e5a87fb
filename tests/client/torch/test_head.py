# ruff: noqa: E402
import copy

import pytest

torch = pytest.importorskip("torch", reason="the torch extra is not installed")

from torch.nn import functional as F

from manyclass import InputError
from manyclass.torch import ProjectedSoftmax, clip_grad_norm_


def batch(device="cpu", rows=32, width=24, classes=500):
    x = torch.randn(rows, width, device=device, requires_grad=True)
    return x, torch.randint(classes, (rows,), device=device)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("training", [True, False])
def test_without_projection_or_sampling_it_is_cross_entropy(device, reduction, training):
    linear = torch.nn.Linear(24, 20_001, device=device)
    head = ProjectedSoftmax(24, 20_001, width=None, draws=None, device=device).train(training)
    head.load_state_dict(linear.state_dict(), strict=False)
    x, y = batch(device, classes=20_001)
    y[:3] = torch.tensor([-100, 0, 20_000])
    ours, theirs = head(x, y, reduction), F.cross_entropy(linear(x), y, reduction=reduction)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        torch.autograd.grad(ours.sum(), [x, head.weight, head.bias]),
        torch.autograd.grad(theirs.sum(), [x, linear.weight, linear.bias]),
    )


def test_on_average_the_sampled_gradient_is_the_full_one_though_labels_are_skewed(device):
    head = ProjectedSoftmax(24, 400, width=8, draws=60, device=device)
    shares = 1 / torch.arange(1.0, 401, device=device)
    x, _ = batch(device)
    sampled = full = 0
    for step in range(500):
        y = torch.multinomial(shares, len(x), replacement=True)
        loss = head(x, y)
        if step >= 100:
            sampled += torch.autograd.grad(loss, head.bias)[0].to_dense()
            full += torch.autograd.grad(F.cross_entropy(head.logits(x), y), head.bias)[0]
    # Uncorrected, the frequent classes would take far more than their share of the softmax.
    torch.testing.assert_close(
        sampled.view(8, 50).sum(1) / 400, full.view(8, 50).sum(1) / 400, atol=0.02, rtol=0
    )


@pytest.mark.parametrize("rows", [7, 1031])
def test_where_every_class_is_sure_to_be_scored_each_counts_once(device, rows):
    """However often it comes as a label, a draw and a rival, in whichever block."""
    head = ProjectedSoftmax(24, 12, width=8, draws=11, device=device)
    head.counts[1:] = 10**12  # so that all others are drawn, and class 0 is every block's label
    head.weight.data.normal_()
    head(*batch(device, rows, classes=12))
    head.sampler.own_counts[[0, -1]] = 10**12
    for _ in range(6):
        x, y = batch(device, rows, classes=12)
        y[[0, -1]], y[1], x.data[1] = 0, -100, torch.nan
        shares, inputs = torch.rand(rows, device=device), [x, head.weight, head.bias]
        ours = head(x, y, "none")
        theirs = F.cross_entropy(head.logits(x.nan_to_num()), y, reduction="none")
        torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)
        torch.testing.assert_close(
            [each.to_dense() for each in torch.autograd.grad(ours, inputs, shares)],
            torch.autograd.grad(theirs, inputs, shares),
            atol=1e-2,
            rtol=1e-3,
        )


def test_only_the_scored_classes_have_a_gradient_and_dense_ones_are_the_same(device):
    head = ProjectedSoftmax(24, 500, width=8, draws=20, device=device)
    dense = copy.deepcopy(head)
    dense.sparse = False
    x, y = batch(device)
    for each in (head, dense):
        torch.manual_seed(1)
        each(x, y).backward()
    rows = set(head.weight.grad.coalesce().indices()[0].tolist())
    assert set(y.tolist()) <= rows and 20 <= len(rows) <= 20 + len(y)
    torch.testing.assert_close(head.weight.grad.to_dense(), dense.weight.grad)


def test_a_look_alike_that_was_once_drawn_is_scored_from_then_on():
    head = ProjectedSoftmax(4, 500, width=None, draws=20)
    head.bias.data[77] = 5
    scored = []
    for _ in range(200):
        head.zero_grad()
        head(torch.zeros(1, 4), torch.tensor([3])).backward()
        scored.append(77 in head.bias.grad.coalesce().indices())
    assert all(scored[scored.index(True) :])


def test_a_label_becomes_a_rival_of_its_closest_rival():
    head = ProjectedSoftmax(4, 5000, width=None, draws=2)
    head.bias.data[77] = 5
    head(torch.zeros(2, 4), torch.tensor([3, 77]))
    head.sampler.rivals[4000, 0] = 77
    head(torch.zeros(1, 4), torch.tensor([4000]))
    head(torch.zeros(1, 4), torch.tensor([77])).backward()
    assert {3, 4000} <= set(head.bias.grad.coalesce().indices()[0].tolist())


def test_accumulated_sparse_gradients_clip_as_dense_ones_do(device):
    head = ProjectedSoftmax(24, 500, width=8, draws=200, device=device)
    dense = copy.deepcopy(head)
    dense.sparse = False
    for each in (head, dense):
        torch.manual_seed(1)
        for _ in range(2):
            each(*batch(device)).backward()
    norm = torch.nn.utils.clip_grad_norm_(dense.parameters(), 0.1)
    assert norm > 0.2
    torch.testing.assert_close(clip_grad_norm_(head.parameters(), 0.1), norm)
    for ours, theirs in zip(head.parameters(), dense.parameters(), strict=True):
        torch.testing.assert_close(ours.grad.to_dense(), theirs.grad)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_it_learns_under_autocast(device, dtype):
    head = ProjectedSoftmax(24, 500, width=16, draws=50, device=device)
    optimizer = torch.optim.AdamW(head.parameters(), 0.05, fused=True)
    scaler = torch.amp.GradScaler(device, enabled=dtype == torch.float16)
    x, y = batch(device)
    for _ in range(50):
        optimizer.zero_grad()
        with torch.autocast(device, dtype):
            loss = head(x, y)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    with torch.autocast(device, dtype):
        assert loss.dtype == torch.float32 and head.eval()(x, y) < 0.1
        assert (head.top_k(x, 1)[0][:, 0] == y).all()


def test_top_k_is_the_softmax_over_every_class_for_sequences_too(device):
    head = ProjectedSoftmax(24, 40_003, width=8, device=device)
    x = 10 * torch.randn(3, 7, 24, device=device)
    classes, probabilities = head.top_k(x, 4)
    expected = head.logits(x).softmax(-1).topk(4)
    assert torch.equal(classes, expected.indices)
    torch.testing.assert_close(probabilities, expected.values, rtol=1e-4, atol=0)
    assert head(x, classes[..., 0], "none").shape == (3, 7)


@pytest.mark.parametrize("training", [True, False])
def test_a_batch_of_padding_alone_sums_to_nothing(training):
    head = ProjectedSoftmax(24, 500, width=8, draws=20).train(training)
    x, y = batch()
    loss = head(x, torch.full_like(y, -100), "sum")
    loss.backward()
    assert loss == 0 and not x.grad.any()
    head(x, torch.full_like(y, -100)).backward()  # whose mean is NaN, as F.cross_entropy's is
    assert not any(each.grad.to_dense().any() for each in (x, head.weight, head.bias))


def test_a_saved_head_comes_back_with_its_counts():
    head, fresh = (ProjectedSoftmax(24, 500, width=8, draws=20) for _ in range(2))
    x, y = batch()
    head(x, y)
    fresh.load_state_dict(head.state_dict())
    assert torch.equal(fresh.counts, torch.bincount(y, minlength=500))
    assert fresh.eval()(x, y) == head.eval()(x, y)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (torch.ones(2, 24), torch.tensor([1, 500]), "label 500 is not from 0 to 499"),
        (torch.ones(2, 24), torch.tensor([-1, 5]), "label -1 "),
        (torch.ones(2, 24), torch.ones(2), "whole labels"),
        (torch.ones(2, 24), torch.tensor([[1], [2]]), r"of shape \(2,\)"),
        (torch.ones(2, 23), torch.tensor([1, 2]), "takes 24 features"),
    ],
)
def test_a_bad_batch_is_refused_by_its_cause(x, y, message):
    with pytest.raises(InputError, match=message):
        ProjectedSoftmax(24, 500)(x, y)


@pytest.mark.parametrize(("skew", "padding", "pace"), [(0, 0, 0.25), (0, 192, 0.125), (1, 0, 1)])
def test_the_pace_is_slow_only_where_the_usual_row_has_a_rare_class(skew, padding, pace):
    head, shares = ProjectedSoftmax(4, 4096, draws=8), torch.arange(1.0, 4097) ** -skew
    for _ in range(60):
        y = torch.multinomial(shares, 256, replacement=True)
        y[:padding] = -100
        head(torch.ones(256, 4), y)
    assert head.sampler.pace == pytest.approx(pace, rel=0.05)
