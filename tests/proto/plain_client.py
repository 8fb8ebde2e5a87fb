"""A client that uses only the generated messages, as one in another language would."""

import json

import grpc
import numpy as np
from xxhash import xxh3_64_intdigest

from manyclass_proto import manyclass_pb2 as pb


def train(address, token, X, y):
    """The bytes of a model file, from one shard of rows with integer labels."""
    names, codes = np.unique(y, return_inverse=True)
    arrays = [
        ("train.dense", "F32", X.astype("<f4")),
        ("train.labels.names.integers", "I64", names.astype("<i8")),
        ("train.labels.codes.values", "I32", codes.astype("<i4")),
        ("train.labels.codes.starts", "I64", np.arange(len(y) + 1, dtype="<i8")),
    ]
    headers = [pb.ArrayHeader(name=n, dtype=dtype, shape=a.shape) for n, dtype, a in arrays]
    data = b"".join(array.tobytes() for *_, array in arrays)
    frames = [
        pb.Frame(request=pb.RunRequest(uploads=1, settings='{"seed": 1}')),
        pb.Frame(manifest=pb.Manifest(arrays=headers)),
        *(pb.Frame(data=data[at : at + 2**20]) for at in range(0, len(data), 2**20)),
        pb.Frame(checksum=xxh3_64_intdigest(data)),
    ]
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:

        def call(kind, method, request, reply):
            rpc = kind(
                f"/manyclass.v1.Runs/{method}", lambda m: m.SerializeToString(), reply.FromString
            )
            return rpc(request, metadata=[("authorization", f"Bearer {token}")])

        submitted = call(channel.stream_unary, "Submit", iter(frames), pb.Json)
        run = pb.RunId(id=json.loads(submitted.text)["id"])
        *_, end = call(channel.unary_stream, "Watch", run, pb.Json)
        assert json.loads(end.text)["state"] == "succeeded"
        _, *pieces, last = call(channel.unary_stream, "Download", run, pb.Frame)
        model = b"".join(frame.data for frame in pieces)
        assert xxh3_64_intdigest(model) == last.checksum
        return model
