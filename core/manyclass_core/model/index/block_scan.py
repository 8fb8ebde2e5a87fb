"""The innermost step of a search, in LLVM's own terms: Numba cannot spell a shuffle of bytes."""

from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from manyclass_core.model.index.layout import LANES
from manyclass_core.numerics.arrays import CACHE_LINE
from manyclass_core.numerics.embedding import emit_prefetch

# So many entries are summed in a byte before it is widened, and none may make it overflow.
_ENTRIES_A_RUN = 16
LARGEST_ENTRY = 255 // _ENTRIES_A_RUN
_AHEAD = 2048  # bytes

_I8, _I16, _I32, _F32 = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.FloatType()
_BYTES, _SUMS, _FLOATS = (ir.VectorType(own, LANES) for own in (_I8, _I16, _F32))
_TABLE = ir.VectorType(_I8, 16)


def _typed_scan(
    context: Any, sketches: Any, block: Any, queries: Any, rows: Any, bars: Any, scores: Any
) -> Any:
    """Scores one block for a tuple of rows. Returns, for each, a bit for every score over its bar.

    `sketches` are the signs, scales and bias, and `queries` the rows' tables, gains and shifts, all
    contiguous. Each half byte of the signs picks an entry from one of a row's tables, and a score
    is (gain × Σ entries + shift) × scale + bias. `scores` gets the last row's, unless it is None.
    """
    masks = types.UniTuple(types.uint32, len(rows))
    return masks(sketches, types.intp, queries, rows, bars, scores), _generate


def _generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    def opened(kind: Any, value: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            return [*map(opened, kind, cgutils.unpack_tuple(builder, value), strict=True)]
        is_array = isinstance(kind, types.Array)
        return context.make_array(kind)(context, builder, value) if is_array else value

    def load(array: Any, kind: Any, index: Any, offset: int = 0) -> Any:
        start = builder.gep(builder.bitcast(array.data, kind.as_pointer()), [index])
        return builder.load(builder.gep(start, [index.type(offset)]), align=1, typ=kind)

    def prefetch(array: Any, kind: Any, index: Any, size: int) -> None:
        """One row outruns the processor's own prefetching."""
        start = builder.gep(builder.bitcast(array.data, kind.as_pointer()), [index])
        for offset in range(0, size if len(rows) == 1 else 0, CACHE_LINE):
            emit_prefetch(builder, builder.bitcast(start, cgutils.voidptr_t), _I32(_AHEAD + offset))

    def of_row(array: Any, row: Any) -> Any:
        one = builder.insert_element(_FLOATS(None), load(array, _F32, row), _I32(0))
        return builder.shuffle_vector(one, one, ir.VectorType(_I32, LANES)(None))

    sketches, block, queries, rows, bars, scores = map(
        opened, signature.args, arguments, strict=True
    )
    (signs, scales, bias), (tables, gains, shifts) = sketches, queries
    avx2 = "+avx2" in context.codegen().magic_tuple()[2].split(",")
    length, run_bytes = builder.extract_value(signs.shape, 1), _ENTRIES_A_RUN // 2
    sums = [cgutils.alloca_once_value(builder, _SUMS(None)) for _ in rows]
    with cgutils.for_range(builder, builder.udiv(length, length.type(run_bytes))) as run:
        first = builder.mul(run.index, length.type(run_bytes))
        of_signs, *of_rows = (builder.add(builder.mul(n, length), first) for n in (block, *rows))
        totals = [_BYTES(None) for _ in rows]
        prefetch(signs, _BYTES, of_signs, run_bytes * LANES)
        for byte in range(run_bytes):
            packed = load(signs, _BYTES, of_signs, byte)
            halves = builder.and_(packed, _BYTES(15)), builder.lshr(packed, _BYTES(4))
            for (at, start), half in product(enumerate(of_rows), (0, 1)):
                table = load(tables, _TABLE, builder.add(start, start), 2 * byte + half)
                totals[at] = builder.add(totals[at], _look_up(builder, table, halves[half], avx2))
        for own, total in zip(sums, totals, strict=True):
            builder.store(builder.add(builder.load(own), builder.zext(total, _SUMS)), own)

    masks = []
    for floats in (scales, bias):
        prefetch(floats, _FLOATS, block, 4 * LANES)
    for row, own in zip(rows, sums, strict=True):
        found = builder.uitofp(builder.load(own), _FLOATS)
        found = builder.fadd(builder.fmul(found, of_row(gains, row)), of_row(shifts, row))
        found = builder.fmul(found, load(scales, _FLOATS, block))
        found = builder.fadd(found, load(bias, _FLOATS, block))
        masks.append(builder.bitcast(builder.fcmp_ordered(">", found, of_row(bars, row)), _I32))
    if signature.args[-1] != types.none:
        builder.store(found, builder.bitcast(scores.data, _FLOATS.as_pointer()), align=1)
    return context.make_tuple(builder, signature.return_type, masks)


def _look_up(builder: Any, table: Any, picks: Any, avx2: bool) -> Any:
    def joined(left: Any, right: Any) -> Any:
        return builder.shuffle_vector(left, right, ir.VectorType(_I32, LANES)([*range(LANES)]))

    if avx2:
        kind = ir.FunctionType(_BYTES, [_BYTES, _BYTES])
        shuffle = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx2.pshuf.b")
        return builder.call(shuffle, [joined(table, table), picks])
    # LLVM knows this pattern for a shuffle of 16 bytes, on any processor that has one.
    halves = [_TABLE(None), _TABLE(None)]
    for lane in range(LANES):
        entry = builder.extract_element(table, builder.extract_element(picks, _I32(lane)))
        halves[lane // 16] = builder.insert_element(halves[lane // 16], entry, _I32(lane % 16))
    return joined(*halves)


scan_block: Any = intrinsic(_typed_scan)
