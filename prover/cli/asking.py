"""What is asked of which models, from the command line and from a configuration."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prover.claims.request import Request, claims_request
from prover.cli.options import FOR_THE_RUN, Options, spelled
from prover.decide.decider import Settings
from prover.formats.certificate import BoundsCertificate, read_certificate
from prover.formats.folders import Found, find_models
from prover.sources.source import Reading, reading_of

if TYPE_CHECKING:
    from prover.cli.configuration import Configuration


@dataclass(frozen=True)
class Asked:
    """Some models, and their options with the files read. `words` ask the same of `prove explain`."""

    models: list[Path]
    request: Request
    certificate: BoundsCertificate | None
    reading: Reading
    settings: Settings
    words: list[str]

    @staticmethod
    def of(
        models: list[Path], words: list[str], is_shared: bool, timeout: float, seed: int, exhaustive: bool,
        data: tuple[Path, ...], ignore: tuple[str, ...], cert: Path | None = None, profiles: tuple[str, ...] = (),
        bits: int | None = None, kernels: Path | None = None, widths: bool = False, **options: Any,
    ) -> "Asked":  # fmt: skip
        reading = reading_of(**options)
        request = Request(widths=True) if widths else claims_request(profiles, bits, kernels)
        certificate = read_certificate(cert) if cert else None
        settings = Settings.given(timeout, seed, exhaustive, data)
        return Asked(models, request.ignoring(ignore, is_shared), certificate, reading, settings, words)


@dataclass(frozen=True)
class Wishes:
    """`arguments` has all the command's, with their defaults. Those that were `typed` win over a configuration."""

    arguments: Options
    typed: Options = field(default_factory=dict)
    configuration: "Configuration | None" = None

    @property
    def _common(self) -> Options:
        return self.arguments | (self.configuration.options if self.configuration else {}) | self.typed

    @property
    def for_the_run(self) -> Options:
        options = {name: value for name, value in self._common.items() if name in FOR_THE_RUN}
        if "save_baseline" in self.typed and "baseline" not in self.typed:
            options["baseline"] = None  # the configured one may be the file that is to be written
        return options

    def found(self) -> Found:
        if self.arguments["models"] or not self.configuration:
            return find_models(self.arguments["models"])
        found = find_models(self.configuration.models())
        found.models = _distinct(found.models)
        found.others = sorted(set(found.others) - set(found.models))
        self.configuration.expect_overrides_used(found.models)
        return found

    def asked(self, models: list[Path]) -> list[Asked]:
        """Models that have the same options go together."""
        groups: list[tuple[Options, list[Path]]] = [] if models else [(self._common, [])]
        for model in models:
            options = self._common | (self.configuration.options_of(model) if self.configuration else {}) | self.typed
            if not any(options == others for others, _ in groups):
                groups.append((options, []))
            next(some for others, some in groups if options == others).append(model)
        return [_asked(some, options, len(models) > 1) for options, some in groups]


def _distinct(models: Iterable[Path]) -> list[Path]:
    """Patterns may overlap."""
    return list({os.path.abspath(model): model for model in models}.values())


def _asked(models: list[Path], options: Options, is_shared: bool) -> Asked:
    own = {name: value for name, value in options.items() if name not in (*FOR_THE_RUN, "models")}
    return Asked.of(models, spelled(own), is_shared, **own)
