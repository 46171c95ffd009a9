"""CMSIS-NN's kernels with no weights. Its ADD, MUL and pools compute just what TFLite Micro's do."""

from prover.runtimes.faults import MISCOMPUTES, refuted_outside, refuted_unless
from prover.runtimes.micro import portable
from prover.runtimes.tflite.call import Call, Kernel, Translation
from prover.runtimes.tflite.kernels.softmax import with_unchecked_shift
from prover_encodings.algebra import unsigned
from prover_encodings.operators.faults import Miscomputation


def softmax(call: Call) -> Translation:
    found = portable(call)
    if call[0].dtype == "int16":
        return found.changed(narrow=True)
    return with_unchecked_shift(call, found)


def extreme(call: Call) -> Translation:
    if call.data_type == "int8":
        shapes = [(1, 1, 1, *x.shape)[-3:] for x in (call[0], call[1])]
        for (rows, columns, channels), (_, other_columns, _) in shapes, shapes[::-1]:
            skips = columns == channels == 1 < min(rows, other_columns)
            rule = "an operand must not have just one value for each row, which is stepped through twice as fast"
            refuted_unless("broadcast", not skips, rule, MISCOMPUTES)
    return portable(call)


def pad(call: Call) -> Translation:
    found, x = portable(call), call[0]
    if x.dtype == "int8":
        extra = len(x.shape[:-4])
        is_padded = any(call[1].integers()[: 2 * extra])
        rule = "on int8 it must need only its last 4 axes, since the kernel sees no others"
        refuted_unless("axes", x.shape[:-4] == (1,) * extra and not is_padded, rule, MISCOMPUTES)
    return found


def transpose(call: Call) -> Translation:
    found, x, order = portable(call), call[0], call[1].integers()
    if x.dtype != "int8":
        return found
    refuted_outside("axes", len(order), (0, 4), "on int8 it may have at most 4 axes", MISCOMPUTES)
    if not (len(order) == 2 or (len(order) == 4 and order[:2] == [0, 1])):
        return found
    rows, columns = x.shape[-2:]
    rule = "its order must not leave the last two axes in place, since the kernel swaps them anyway"
    refuted_unless("order", order != sorted(order) or min(rows, columns) == 1, rule, MISCOMPUTES)
    rule = "the two axes that it swaps must fit the uint16 that the kernel holds their sizes in"
    refuted_outside("size", max(rows, columns), unsigned(16), rule, MISCOMPUTES)
    if columns * max(min(rows - 1, 7), 1) > unsigned(16)[1]:
        return found.checking(Miscomputation("kernel.size", "with MVE, the offsets of eight rows are held in uint16"))
    return found


KERNELS: dict[str, Kernel] = {
    "MAXIMUM": extreme,
    "MINIMUM": extreme,
    "PAD": pad,
    "PADV2": pad,
    "SOFTMAX": softmax,
    "TRANSPOSE": transpose,
}
