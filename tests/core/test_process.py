import pytest

from manyclass_core.process import ahead


def test_items_made_ahead_keep_their_order_and_their_error_its_place():
    def failing():
        yield from (0, 1, 2)
        raise OSError("late")

    items = ahead(failing())
    assert [next(items) for _ in range(3)] == [0, 1, 2]
    with pytest.raises(OSError, match="late"):
        next(items)


def test_no_more_than_one_item_is_made_ahead():
    source = iter(range(10))
    items = ahead(source)
    next(items)
    items.close()
    assert next(source) == 2
