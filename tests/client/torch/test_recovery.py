# ruff: noqa: E402
import pytest

torch = pytest.importorskip("torch", reason="the torch extra is not installed")

from torch.nn import functional as F

from manyclass import InputError, Model
from manyclass.torch import ProjectedSoftmax, as_model

CLASSES = 100


def clusters(rows, device="cpu"):
    """Every one of 32 features tells a little of the class."""
    centres = torch.randn(CLASSES, 32, generator=torch.Generator().manual_seed(1))
    y = torch.randint(CLASSES, (rows,))
    return (centres[y] + 1.2 * torch.randn(rows, 32)).to(device), y.to(device)


def batches(x, y):
    return zip(x.split(200), y.split(200), strict=True)


def trained(x, y):
    head = ProjectedSoftmax(32, CLASSES, width=6, draws=30, device=x.device)
    optimizer = torch.optim.Adam(head.parameters(), 0.03)
    for rows in [*batches(x, y)] * 3:
        optimizer.zero_grad()
        head(*rows).backward()
        optimizer.step()
    return head


def top1(logits, y):
    return float((logits.argmax(1) == y).float().mean())


@pytest.mark.parametrize("order", ["shuffled", "by label", "with validation rows"])
def test_recovery_wins_back_what_the_projection_left_out(device, order):
    (x, y), (test, truth) = clusters(6000, device), clusters(2000, device)
    head = trained(x, y)
    if order == "by label":
        x, y = x[y.argsort()], y.sort().values
    valid = [clusters(500, device)] if order == "with validation rows" else None
    with torch.autocast(device, torch.bfloat16):
        linear = head.recover(batches(x, y), valid)
    assert top1(linear(test), truth) > top1(head.logits(test), truth) + 0.25
    assert F.cross_entropy(linear(test), truth) < 0.7 * head.eval()(test, truth)


def test_a_long_stream_whose_held_out_rows_are_thinned_recovers_too():
    x, y = clusters(45_000)
    head = trained(x[:6000], y[:6000])
    assert top1(head.recover([(x, y)])(x), y) > top1(head.logits(x), y) + 0.25


def test_dead_duplicated_and_offset_features_do_no_harm():
    x, y = clusters(6000)
    x[:, 0], x[:, 1] = 0, x[:, 2]
    head = trained(x, y)
    head.projection.data[:, 3] = 0
    x[:, 3] += 1e4
    assert top1(head.recover(batches(x, y))(x), y) > top1(head.logits(x), y) + 0.25


def test_a_step_that_validation_does_not_favour_is_not_taken():
    x, y = clusters(6000)
    head = trained(x, y)
    linear = head.recover(batches(x, y.roll(1)), valid=[clusters(500)])
    torch.testing.assert_close(linear(x[:50]), head.logits(x[:50]), atol=1e-4, rtol=1e-4)


def test_recovery_without_rows_is_refused():
    with pytest.raises(InputError, match="needs labelled rows"):
        ProjectedSoftmax(32, CLASSES, width=6).recover([])


def test_the_recovered_layer_becomes_a_model_file_with_named_classes(tmp_path):
    x, y = clusters(50)
    linear = ProjectedSoftmax(32, CLASSES, width=None).recover([(x, y)])
    names = [f"class {CLASSES - index}" for index in range(CLASSES)]
    as_model(linear, names).save(tmp_path / "model")
    labels, probabilities = Model.load(tmp_path / "model").top_k(x.numpy(), 1)
    expected = linear(x).detach().softmax(1).max(1)
    assert labels[:, 0].tolist() == [names[index] for index in expected.indices]
    assert probabilities[:, 0] == pytest.approx(expected.values.numpy(), rel=1e-3)
    with pytest.raises(InputError, match="100 different class names"):
        as_model(linear, ["same"] * CLASSES)
