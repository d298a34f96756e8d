"""Typed parquet shards, each named by its content: `datasets` caches by file name, and would serve stale rows."""

import re
import types
import typing
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from ...schemas.rows import CONFIGS, DatasetRow
from ..folder import digest

SHARD_BYTES = 256 << 20
_ROWS_PER_GROUP = 256  # what a streaming reader, and this writer, hold at once
_SHARD = re.compile(rf"(?:{'|'.join(CONFIGS)})/(?:train|test)-\d{{5}}-[0-9a-f]{{16}}\.parquet")
_SCALARS = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


def is_shard(relative_path: str) -> bool:
    return bool(_SHARD.fullmatch(relative_path))


def read_ids(shard: Path) -> list[str]:
    try:
        return pq.read_table(shard, columns=["id"])["id"].to_pylist()
    except pa.ArrowException:
        return []


def arrow_type(annotation: Any) -> pa.DataType:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        return pa.string()
    if origin in (typing.Union, types.UnionType):
        (present,) = (argument for argument in arguments if argument is not type(None))
        return arrow_type(present)
    if origin is tuple:
        return pa.list_(arrow_type(arguments[0]))
    if issubclass(annotation, BaseModel):
        return pa.struct({name: arrow_type(field.annotation) for name, field in annotation.model_fields.items()})
    return _SCALARS[annotation]


class ShardWriter:
    """Writes one split of one config under `folder`."""

    def __init__(self, folder: Path, config: str, split: str) -> None:
        self.rows = 0
        self.files: list[str] = []
        """Relative to the folder."""
        self._folder, self._stem = folder, f"{config}/{split}"
        self._unnamed = folder / f"{self._stem}.partial"
        self._unnamed.parent.mkdir(exist_ok=True)
        self._schema = pa.schema(arrow_type(CONFIGS[config]))
        self._waiting: list[dict[str, Any]] = []
        self._writer: pq.ParquetWriter | None = None

    def add(self, row: DatasetRow) -> None:
        self.rows += 1
        self._waiting.append(row.model_dump())
        if len(self._waiting) == _ROWS_PER_GROUP:
            self._write_group()
            if self._unnamed.stat().st_size >= SHARD_BYTES:
                self.close()

    def close(self) -> None:
        if self._waiting:
            self._write_group()
        if self._writer:
            self._writer.close()
            self._writer = None
            self.files.append(f"{self._stem}-{len(self.files):05d}-{digest(self._unnamed)[:16]}.parquet")
            self._unnamed.rename(self._folder / self.files[-1])

    def _write_group(self) -> None:
        self._writer = self._writer or pq.ParquetWriter(self._unnamed, self._schema, compression="zstd")
        self._writer.write_table(pa.Table.from_pylist(self._waiting, self._schema))
        self._waiting = []
