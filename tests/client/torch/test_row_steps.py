# ruff: noqa: E402
import copy
from functools import partial

import pytest

torch = pytest.importorskip("torch", reason="the torch extra is not installed")

from torch import optim

from manyclass.torch import ProjectedSoftmax
from manyclass.torch.repeats import add_once
from manyclass.torch.row_steps import step_by_rows

OPTIMISERS = {
    "sgd": partial(optim.SGD, lr=0.1),
    "momentum": partial(optim.SGD, lr=0.1, momentum=0.9, weight_decay=0.1),
    "adagrad": optim.Adagrad,
    "rmsprop": optim.RMSprop,
    "adam": partial(optim.Adam, amsgrad=True),
    "fused adamw": partial(optim.AdamW, fused=True),
    "foreach adamw": partial(optim.AdamW, foreach=True),
}


def table_of(values):
    return torch.nn.Parameter(values.clone())


def take_rows(table, rows, pace=1.0):
    """table[rows], with a sparse gradient."""
    step_by_rows(table, pace=pace)
    if table.ndim == 1:
        return table.gather(0, rows, sparse_grad=True)
    return torch.nn.functional.embedding(rows, table, sparse=True)


def descend(optimizer, rows_of):
    optimizer.zero_grad()
    rows_of().pow(3).sum().backward()
    optimizer.step()


@pytest.mark.parametrize("picks", [[1, 0, 1], [1, 0, 1, 1, 0, 1, 1]], ids=["few", "many"])
@pytest.mark.parametrize("make", OPTIMISERS.values(), ids=OPTIMISERS)
def test_scored_rows_move_as_a_parameter_of_their_own_would_and_the_rest_stay(device, make, picks):
    start, rows = torch.randn(6, 3, device=device), torch.tensor([1, 4], device=device)
    table, own = table_of(start), table_of(start[rows])
    dense, alone = table_of(start), table_of(start)
    ours, theirs = make([table, dense]), make([{"params": [own]}, {"params": [alone]}])
    if "betas" in theirs.defaults:
        theirs.param_groups[0]["betas"] = (0.0, 0.999)  # Scored rows go without Adam's momentum.
    for _ in range(3):
        descend(ours, lambda: torch.cat([take_rows(table, rows[picks]), dense]))
        descend(theirs, lambda: torch.cat([own[picks], alone]))
        ours.load_state_dict(ours.state_dict())
    torch.testing.assert_close(table.detach(), start.index_copy(0, rows, own.detach()))
    torch.testing.assert_close(dense, alone)
    assert [group["params"] for group in ours.param_groups] == [[table, dense]]
    assert ours.state.keys() <= {table, dense}


def test_adam_keeps_no_momentum_for_a_table_until_it_gets_a_dense_gradient():
    table = table_of(torch.ones(4))
    optimizer = optim.Adam([table], lr=0.1)
    for _ in range(2):
        descend(optimizer, lambda: take_rows(table, torch.tensor([2])))
    assert optimizer.state[table].keys() == {"step", "exp_avg_sq"}
    descend(optimizer, lambda: table)
    assert (table < 1).all()


@pytest.mark.parametrize(("make", "moved"), [(optim.Adam, 0.025), (optim.SGD, 0.3)])
def test_the_pace_slows_adam_alone(make, moved):
    table = table_of(torch.ones(2))
    optimizer = make([table], lr=0.1)
    descend(optimizer, lambda: take_rows(table, torch.tensor([1]), pace=0.25))
    assert table.tolist() == pytest.approx([1, 1 - moved])
    assert [group["lr"] for group in optimizer.param_groups] == [0.1]


def test_gradients_accumulate_over_batches_and_a_closure_runs_once():
    table, calls = table_of(torch.zeros(4)), []

    def closure():
        calls.append(1)
        for rows in ([0, 1], [1, 3]):
            take_rows(table, torch.tensor(rows)).sum().backward()
        return 7

    optimizer = optim.SGD([table], lr=1, weight_decay=1e-9)
    step_by_rows(table)
    assert optimizer.step(closure) == 7
    assert table.tolist() == [-1, -2, 0, -1] and len(calls) == 1


def test_a_term_is_added_once_to_a_row_that_comes_several_times():
    table, rows = table_of(torch.arange(8.0).view(4, 2)), torch.tensor([3, 1, 3, 3])
    take_rows(table, rows).sum().backward()
    add_once(table.grad, table.detach()[rows])
    assert table.grad.to_dense().flatten().tolist() == pytest.approx([0, 0, 3, 4, 0, 0, 9, 10])


def test_the_very_first_forward_pass_may_be_inside_a_closure():
    head = copy.deepcopy(ProjectedSoftmax(4, 50, draws=5))
    optim.Adam(head.parameters()).step(lambda: head(torch.ones(1, 4), torch.tensor([3])).backward())
    assert head.bias[3] > 0


def test_an_interrupted_step_loses_nothing():
    table, rows = table_of(torch.ones(4)), torch.tensor([2])
    optimizer = optim.Adam([table], lr=0.5)

    def interrupt(*_):
        raise KeyboardInterrupt

    with optimizer.register_step_pre_hook(interrupt), pytest.raises(KeyboardInterrupt):
        descend(optimizer, lambda: take_rows(table, rows))
    assert table.tolist() == [1, 1, 1, 1]
    descend(optimizer, lambda: take_rows(table, rows))
    assert table.tolist() == pytest.approx([1, 1, 0.5, 1])


def test_sparse_adam_and_other_peoples_embeddings_are_left_alone():
    table, embedding = table_of(torch.ones(4, 2)), torch.nn.Embedding(4, 2, sparse=True)
    descend(optim.SparseAdam([table], lr=0.5), lambda: take_rows(table, torch.tensor([2])))
    assert table[:, 0].tolist() == pytest.approx([1, 1, 0.5, 1])
    with pytest.raises(RuntimeError, match="sparse"):
        descend(optim.Adam(embedding.parameters()), lambda: embedding(torch.tensor([2])))
