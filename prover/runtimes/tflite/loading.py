"""What is asked of a file as a whole, before any of it runs."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from prover.formats.reading.call import NotModelled
from prover.formats.tflite import File
from prover.runtimes.faults import BrokenLimit, Missing
from prover.runtimes.tflite import control
from prover_encodings.operators.conversion import Foreign
from prover_encodings.operators.faults import KernelFault, NoKernel

if TYPE_CHECKING:
    from prover.runtimes.tflite.runtime import Runtime


def failures(file: File, runtime: "Runtime") -> Iterator[NoKernel | KernelFault | Foreign]:
    """Each check has its say, so that a fault does not hide a missing kernel."""
    stored = file.subgraph(0)
    checks: list[Callable[[File], None]] = [runtime.check_codes, runtime.check_file, control.check_scales]
    for check in checks:
        try:
            check(stored)
        except (BrokenLimit, Missing) as failure:
            yield failure.as_operator(runtime.title)
        except NotModelled as reason:
            yield Foreign(reason=str(reason))


def unreached(file: File) -> list[File]:
    """The subgraphs that nothing runs."""
    reached, waiting = set[int](), [0, *file.other_entries]
    while waiting:
        if (number := waiting.pop()) not in reached and 0 <= number < file.subgraph_count:
            reached.add(number)
            options = (operator.options for operator in file.subgraph(number).operators)
            waiting += [value for some in options for name, value in some.items() if name.endswith("SubgraphIndex")]
    return [file.subgraph(number) for number in range(file.subgraph_count) if number not in reached]
