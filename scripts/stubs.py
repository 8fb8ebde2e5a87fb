"""Regenerate the protobuf stubs, or with --check fail if the committed ones are stale."""

import subprocess
import sys
import tempfile
from pathlib import Path

PROTO = Path(__file__).parents[1] / "proto"


def generate(folder: str) -> list[Path]:
    plugin = Path(sys.executable).with_name("protoc-gen-mypy")
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"--plugin={plugin}", f"-I{PROTO}"]
    outputs = [f"--python_out={folder}", f"--mypy_out=quiet:{folder}"]
    subprocess.run([*protoc, *outputs, "manyclass_proto/manyclass.proto"], check=True)
    return [path.relative_to(folder) for path in Path(folder).rglob("*_pb2.py*")]


def main() -> None:
    if sys.argv[1:] != ["--check"]:
        generate(str(PROTO))
        return
    with tempfile.TemporaryDirectory() as folder:
        for stub in generate(folder):
            if (folder / stub).read_bytes() != (PROTO / stub).read_bytes():
                sys.exit(f"proto/{stub} is stale: run make stubs")


if __name__ == "__main__":
    main()
