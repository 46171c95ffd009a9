"""Which operators LiteRT lacks, on which types."""

from prover.runtimes.tflite.call import Call, by_operator
from prover.runtimes.tflite.faults import has_kernel

LACKS = by_operator(
    ("int16", "ARG_MAX ARG_MIN DEPTH_TO_SPACE HARD_SWISH L2_NORMALIZATION RELU_0_TO_1 RELU_N1_TO_1 SPACE_TO_DEPTH"),
    ("uint8", "ABS BATCH_MATMUL EXP REDUCE_PROD RSQRT"),
    ("uint8 int16", "ELU SQUARED_DIFFERENCE"),
    ("int8 uint8 int16", "ADD_N CUMSUM"),
    ("int16", "LOG_SOFTMAX"),
    ("int64", "RESIZE_NEAREST_NEIGHBOR UNPACK"),
)


_ONLY_MICRO = "CUSTOM:CIRCULAR_BUFFER", "CUSTOM:Signal", "CUSTOM:TFLM_DECODE", "CUSTOM:ethos-u"
"""How the names of TFLite Micro's own operators begin. For any other custom one, a user may bring a kernel."""


def check_code(name: str, version: int) -> None:
    has_kernel(not name.startswith(_ONLY_MICRO), name)


def check_kernel(call: Call) -> None:
    check_code(call.name, call.version)
    has_kernel(call.data_type not in LACKS.get(call.name, ()), f"{call.name} on {call.data_type}")
