"""Gives proved widths back in an FPGA tool's own terms: as a FINN model, or as an hls4ml configuration."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from prover.errors import InputError, within
from prover.formats.hls4ml import config, narrowing
from prover.formats.models import format_of, read_model
from prover.sources.source import Reading, read_options
from prover.verdicts.results import Report
from prover_encodings.sites import Role

_CONFIGURATIONS = ".yml", ".yaml", ".json"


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
        provisional = config.config_of(document, provisional=True)
        return Resizing(model, output, msgspec.structs.replace(reading, hls4ml=provisional), document)

    def contents(self, report: Report) -> bytes:
        from prover.formats.hls4ml.documents import document_text
        from prover.formats.qonnx.finn import narrowing as finn
        from prover.formats.qonnx.reader import follow

        data, folder = read_model(self.model), self.model.parent
        graph, network = follow(data, read_options(self.model.parent, self.reading))
        proved = {
            graph.tensors[graph.nodes[result.node].outputs[0]].name.removesuffix(".acc"): result.proved
            for result in report.claims
            if result.role is Role.ACC and result.proved
        }
        with within(f"-o {self.output}"):
            if self.document is None:
                return finn.narrowed(data, folder, network, proved)
            sums = [(register, proved[name]) for name, register in network.registers.items() if name in proved]
            if not sums:
                raise InputError("no accumulator of hls4ml's has a proved width to write")
            document = narrowing.narrowed(self.document, sums)
            return document_text(document, as_json=self.output.suffix.lower() == ".json").encode()
