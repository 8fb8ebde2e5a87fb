"""Bytes as other programs write them."""

import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq


def saved(save, *arguments, **named):
    save(buffer := io.BytesIO(), *arguments, **named)
    return buffer.getvalue()


def parquet(metadata=None, **columns):
    about = {key: json.dumps(value) for key, value in (metadata or {}).items()}
    pq.write_table(pa.table(columns, metadata=about), file := io.BytesIO(), row_group_size=3)
    return file.getvalue()


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def table(**columns):
    csv.writer(file := io.StringIO()).writerows([columns, *zip(*columns.values(), strict=True)])
    return file.getvalue()


def hugging_face(**features):
    return {"huggingface": {"info": {"features": features}}}


def class_label(*names):
    return {"names": names, "_type": "ClassLabel"}
