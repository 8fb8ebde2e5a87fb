import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from manyclass_core.engine.update import Part, whole
from manyclass_core.io.tensor_file import DTYPES
from manyclass_proto import manyclass_pb2 as pb
from manyclass_proto.bundles import CHUNK, Bundle, batched, send, unbatched

any_array = st.builds(
    np.ndarray.astype,
    arrays(np.uint8, array_shapes(min_dims=0, min_side=0)),
    st.sampled_from(list(DTYPES.values())),
)


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(sent=st.dictionaries(st.text(max_size=3), any_array, max_size=4), spool=st.booleans())
def test_any_arrays_arrive_as_they_left(tmp_path_factory, sent, spool):
    arrived = Bundle(send(whole(sent))).read(tmp_path_factory.getbasetemp() if spool else None)
    assert list(arrived) == list(sent)
    for name, array in sent.items():
        found = arrived[name].values
        assert (found.dtype, found.shape, found.tobytes()) == (
            array.dtype,
            array.shape,
            array.tobytes(),
        )
        assert found.flags.aligned and found.flags.writeable


@pytest.mark.parametrize("shape", [(3000, 301), (5, 400_000)])
def test_large_strided_and_gathered_arrays_cross_in_bounded_frames(shape):
    matrix = np.random.default_rng(0).random(shape, np.float32)
    rows = np.arange(1, len(matrix), 2, dtype=np.int32)
    frames = list(send({"strided": Part(matrix[::2].T), "some": Part(matrix, rows)}, gather=True))
    assert max(map(len, frames)) <= CHUNK + 5
    arrived = Bundle(iter(frames)).read()
    assert np.array_equal(arrived["strided"].values, matrix[::2].T)
    assert np.array_equal(arrived["some"].values, matrix[rows])
    assert np.array_equal(arrived["some"].rows, rows)


def test_frames_are_plain_protobuf_and_may_be_cut_anywhere():
    sent = {"a": np.arange(5.0), "b": np.arange(3, dtype=np.int16)}
    first, *middle, last = send(whole(sent))
    content = b"".join(pb.Frame.FromString(frame).data for frame in middle)
    assert content == sent["a"].tobytes() + sent["b"].tobytes()
    recut = [pb.Frame(data=content[at : at + 7]).SerializeToString() for at in range(0, 46, 7)]
    arrived = Bundle(iter([first, *recut, last])).read()
    assert all(np.array_equal(arrived[name].values, sent[name]) for name in sent)


@settings(max_examples=40, derandomize=True, database=None, deadline=None)
@given(
    st.lists(st.sampled_from([0, 10, CHUNK // 4, CHUNK // 2 - 4, CHUNK // 2, CHUNK]), max_size=8)
)
def test_batches_keep_every_frame_in_order_and_stay_small(sizes):
    frames = [
        pb.Frame(data=bytes([at]) * size).SerializeToString() for at, size in enumerate(sizes)
    ]
    messages = list(batched(iter(frames)))
    assert list(unbatched(iter(messages))) == frames
    assert all(message in frames or len(message) < CHUNK for message in messages)


def test_a_small_bundle_is_one_message():
    assert len(list(batched(send(whole({"a": np.ones(3), "b": np.ones((9, 9))}))))) == 1
