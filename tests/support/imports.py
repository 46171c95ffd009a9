"""A contract for import-linter, which has none that lists what a package may import."""

import sys

from importlinter import Contract, ContractCheck, fields, output


class OnlyThese(Contract):
    source = fields.StringField()
    allowed = fields.ListField(subfield=fields.StringField())

    def check(self, graph, verbose):
        allowed = {self.source, *self.allowed, *sys.stdlib_module_names}
        modules = {self.source, *graph.find_descendants(self.source)}
        imports = [(module, other) for module in modules for other in graph.find_modules_directly_imported_by(module)]
        wrong = sorted((module, other) for module, other in imports if other.split(".")[0] not in allowed)
        return ContractCheck(kept=not wrong, metadata={"wrong": wrong})

    def render_broken_contract(self, check):
        for module, other in check.metadata["wrong"]:
            output.print_error(f"{module} imports {other}")
