"""The machine operations on bytes and words that numba lacks, in portable LLVM. Only kernels can call them.

An ``@intrinsic`` runs while its caller is compiled. It gets the types of the arguments, and returns a signature and
a function that emits the instructions. Callers leave out the first parameter.
See https://numba.readthedocs.io/en/stable/extending/high-level.html.

Each honours NUMBA_BOUNDSCHECK, so the tests catch a read or a write past a buffer's end.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from feedmill.compute.numba_private import byte_array_at, declare_function, emit_memcpy, item_pointer

_I1 = ir.IntType(1)
_I8 = ir.IntType(8)
_I32 = ir.IntType(32)
_I64 = ir.IntType(64)

_WORD_BYTES = 8
_MASK_BITS = 64

# The arguments of llvm.prefetch.
_FOR_READING = _I32(0)
_INTO_ALL_CACHE_LEVELS = _I32(3)
_DATA_CACHE = _I32(1)


def emit_broadcast(builder: Any, value: Any, lanes: int) -> Any:
    """Emit a vector that has one value in each of its lanes."""
    undefined = ir.VectorType(value.type, lanes)(None)
    in_first_lane = builder.insert_element(undefined, value, _I32(0))
    all_from_first_lane = ir.VectorType(_I32, lanes)(None)
    return builder.shuffle_vector(in_first_lane, in_first_lane, all_from_first_lane)


@intrinsic
def load_word(typing_context: Any, data: Any, index: Any) -> Any:
    """Read the 8 bytes from ``data[index]`` on as a little-endian uint64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, start = args
        pointer = item_pointer(context, builder, data, array, start, _I64(_WORD_BYTES))
        return builder.load(builder.bitcast(pointer, _I64.as_pointer()), align=1)

    return types.uint64(data, types.int64), emit


@intrinsic
def store_word(typing_context: Any, data: Any, index: Any, word: Any) -> Any:
    """Write a uint64 to the 8 bytes from ``data[index]`` on, little-endian."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        array, start, value = args
        pointer = item_pointer(context, builder, data, array, start, _I64(_WORD_BYTES))
        builder.store(value, builder.bitcast(pointer, _I64.as_pointer()), align=1)

    return types.void(data, types.int64, types.uint64), emit


@intrinsic
def copy_bytes(typing_context: Any, target: Any, target_index: Any, source: Any, source_index: Any, count: Any) -> Any:
    """Copy ``count`` bytes from ``source[source_index]`` to ``target[target_index]``. They must not overlap."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target_array, target_start, source_array, source_start, size = args
        target_pointer = item_pointer(context, builder, target, target_array, target_start, size)
        source_pointer = item_pointer(context, builder, source, source_array, source_start, size)
        emit_memcpy(builder, target_pointer, source_pointer, size)

    return types.void(target, types.int64, source, types.int64, types.int64), emit


@intrinsic
def read_file(typing_context: Any, target: Any, index: Any, descriptor: Any, position: Any, count: Any) -> Any:
    """Read ``count`` bytes of a file into ``target[index]``, with ``pread``. Return how many came, or -1."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, start, file, offset, size = args
        pointer = item_pointer(context, builder, target, array, start, size)
        pread = declare_function(builder, "pread", ir.FunctionType(_I64, [_I32, pointer.type, _I64, _I64]))
        return builder.call(pread, [builder.trunc(file, _I32), pointer, size, offset])

    return types.int64(target, types.int64, types.int64, types.int64, types.int64), emit


@intrinsic
def bytes_between(typing_context: Any, data: Any, index: Any, low: Any, high: Any) -> Any:
    """Compare 64 bytes at once. Return a mask whose bit i says that ``low <= data[index + i] <= high``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, start, lowest, highest = args
        pointer = item_pointer(context, builder, data, array, start, _I64(_MASK_BITS))
        vector = builder.load(builder.bitcast(pointer, ir.VectorType(_I8, _MASK_BITS).as_pointer()), align=1)
        # A byte below the range wraps around to a large distance, so one comparison tests both ends.
        distances = builder.sub(vector, emit_broadcast(builder, lowest, _MASK_BITS))
        widths = emit_broadcast(builder, builder.sub(highest, lowest), _MASK_BITS)
        return builder.bitcast(builder.icmp_unsigned("<=", distances, widths), _I64)

    return types.uint64(data, types.int64, types.uint8, types.uint8), emit


@intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Start loading an item of a contiguous array into the processor's cache. Any index is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.bitcast(item_pointer(context, builder, array, *args), _I8.as_pointer())
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, _I32, _I32, _I32])
        function = declare_function(builder, "llvm.prefetch.p0", function_type)
        builder.call(function, [pointer, _FOR_READING, _INTO_ALL_CACHE_LEVELS, _DATA_CACHE])

    return types.void(array, types.int64), emit


@intrinsic
def trailing_zeros(typing_context: Any, word: Any) -> Any:
    """Count the zero bits below the lowest set bit of a uint64. For 0 that is 64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_undefined_for_zero = _I1(False)
        return builder.cttz(args[0], is_undefined_for_zero)

    return types.int64(types.uint64), emit


@intrinsic
def count_ones(typing_context: Any, word: Any) -> Any:
    """Count the set bits of a uint64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.uint64), emit


@intrinsic
def swap_bytes(typing_context: Any, word: Any) -> Any:
    """Turn a uint64 from little-endian to big-endian, or back."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bswap(args[0])

    return types.uint64(types.uint64), emit


@intrinsic
def add_unordered(typing_context: Any, total: Any, number: Any) -> Any:
    """Add two float64s. The compiler may regroup a loop's additions, and so can vectorise its sum."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(*args, flags=("reassoc",))

    return types.float64(types.float64, types.float64), emit


@intrinsic
def bytes_at(typing_context: Any, address: Any, size: Any) -> Any:
    """View memory that the caller keeps alive as an array of bytes. ``numba.carray`` would need numba's runtime."""
    array_type = types.Array(types.uint8, 1, "C")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start, length = args
        pointer = builder.inttoptr(start, _I8.as_pointer())
        return byte_array_at(context, builder, array_type, pointer, length)

    return array_type(types.int64, types.int64), emit
