"""Gives proved widths back in an FPGA tool's own terms: as a FINN model, or as an hls4ml configuration."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from prover.errors import InputError, within
from prover.formats.hls4ml import config, narrowing
from prover.formats.models import format_of, read_model
from prover.graph.model import Graph
from prover.sources.source import Reading, of_bytes, read_options
from prover.verdicts.results import Report
from prover_encodings.sites import Role

_CONFIGURATIONS = ".yml", ".yaml", ".json"
_MOST_TRIES = 4

Decide = Callable[[Graph], Report]


class NotProved(Exception):
    """The design that would be written has this report."""

    def __init__(self, report: Report) -> None:
        broken = next((result for result in report.claims if result.verdict == report.verdict), None)
        cause = f"in {broken.name}, {broken.claim.rule}" if broken else report.reason
        if report.not_modelled and report.verdict == "unknown":
            cause = next((text for text in report.warnings if "is not modelled" in text), cause)
        super().__init__(f"with those types the design is {report.verdict}: {cause}")
        self.report = report


@dataclass(frozen=True)
class Resizing:
    """`document` is the configuration to start from; there is none if a model is to be written."""

    model: Path
    output: Path
    reading: Reading
    document: config.Document | None

    @staticmethod
    def asked(model: Path, output: Path, reading: Reading, configuration: Path | None) -> "Resizing | None":
        """None if the output is to be a profile."""
        suffix = output.suffix.lower()
        if suffix not in (".onnx", *_CONFIGURATIONS) or not model.is_file():
            return None
        with within(model):
            if format_of(read_model(model)) != "qonnx":
                return None
        if suffix == ".onnx":
            if configuration:
                raise InputError("-o: a model's types are FINN's; with --hls4ml, write a .yml or .json file")
            return Resizing(model, output, reading, None)
        document = config.read_document(configuration) if configuration else config.DEFAULTS
        return Resizing(model, output, _provisional(reading, document), document)

    def contents(self, widths: Report, size: Decide, prove: Decide) -> bytes:
        """The file, once it has been read back and proved. Raises `NotProved` otherwise."""
        data = read_model(self.model)
        with within(f"-o {self.output}"):
            if self.document is None:
                return self._finn_model(data, widths, prove)
            return self._configuration(data, self.document, widths, size, prove)

    def _finn_model(self, data: bytes, widths: Report, prove: Decide) -> bytes:
        from prover.formats.qonnx.finn.narrowing import narrowed
        from prover.formats.qonnx.reader import follow

        graph, network, _ = follow(data, read_options(self.model.parent, self.reading))
        proved = {
            graph.tensors[graph.nodes[result.node].outputs[0]].name.removesuffix(".acc"): result.proved
            for result in widths.claims
            if result.role is Role.ACC and result.proved
        }
        written = narrowed(data, self.model.parent, network, proved)
        if (report := prove(_graph_of(written, None, self.reading))).verdict != "proved":
            raise NotProved(report)
        return written

    def _configuration(
        self, data: bytes, document: config.Document, widths: Report, size: Decide, prove: Decide
    ) -> bytes:
        """A type that is written can change what hls4ml fuses or infers, and so call for another sizing.

        A stage whose range is not proved again in time gets the type that needs no more than intervals.
        """
        from prover.formats.hls4ml.documents import document_text, parse_document
        from prover.formats.qonnx.reader import follow

        folder, is_json = self.model.parent, self.output.suffix.lower() == ".json"
        hard: set[tuple[str, str]] = set()
        for tries_left in reversed(range(_MOST_TRIES)):
            *_, registers = follow(data, read_options(folder, _provisional(self.reading, document)))
            proved = {(r.node, r.site): r.proved for r in widths.claims if (r.name, r.site) not in hard}
            types = [(each.place, each.sized(proved.get(each.site) if each.site else None)) for each in registers]
            sized = narrowing.narrowed(document, types)
            text = document_text(sized, is_json)
            report = prove(
                _graph_of(data, folder, replace(self.reading, hls4ml=config.config_of(parse_document(text))))
            )
            if report.verdict == "proved":
                return text.encode()
            if not tries_left or report.not_modelled or report.stopped not in ("", "timeout") or sized == document:
                break
            if report.verdict == "unknown":
                hard |= {(result.name, result.site) for result in report.claims if result.verdict == "unknown"}
            else:
                document, widths = sized, size(_graph_of(data, folder, _provisional(self.reading, sized)))
        raise NotProved(report)


def _graph_of(data: bytes, folder: Path | None, reading: Reading) -> Graph:
    return of_bytes(data, folder, reading).first().graph


def _provisional(reading: Reading, document: config.Document) -> Reading:
    return replace(reading, hls4ml=config.config_of(document, provisional=True))
