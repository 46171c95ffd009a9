"""The solver's process: a JSON list of requests on each line of input, and their replies on a line of output."""

import faulthandler
import json
import os
import re
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import z3

_MEMORY_MB = 3000
_YEAR = 3e7
_CONTEXT = z3.Context()
_engines: list[str] = []
"""The engine that the context was last set up for, if any."""

Evaluate = Callable[[str], str]


def _z3(request: dict[str, Any]) -> tuple[Evaluate, str]:
    def evaluate(commands: str) -> str:
        return str(z3.Z3_eval_smtlib2_string(_CONTEXT.ref(), commands)).strip()

    mode, check = request["setting"]
    # Small queries come in hundreds, and a reset costs as much as one. The others must not depend on the past.
    fresh = "(pop)" if _engines == [request["engine"]] == ["bits"] else "(reset)"
    _engines.clear()
    evaluate(f"{fresh}(set-option :smt.bv.solver {mode})(set-option :rlimit {min(request['effort'], 2**32 - 1)})(push)")
    _engines.append(request["engine"])
    return evaluate, check


def _cvc5(request: dict[str, Any]) -> tuple[Evaluate, str]:
    import cvc5

    terms = cvc5.TermManager()
    solver, symbols = cvc5.Solver(terms), cvc5.SymbolManager(terms)
    solver.setOption("incremental", "true")
    if request["engine"] == "cvc5-integers":
        solver.setOption("solve-bv-as-int", "sum")

    def evaluate(commands: str) -> str:
        parser, output = cvc5.InputParser(solver, symbols), ""
        parser.setStringInput(cvc5.InputLanguage.SMT_LIB_2_6, commands, "query")
        while not (command := parser.nextCommand()).isNull():
            output += command.invoke(solver, symbols)
        return output.strip()

    evaluate("(set-logic ALL)")
    return evaluate, "(check-sat)"


def _signed(digits: str) -> int:
    bits = (len(digits) - 1) * (4 if digits[0] == "x" else 1)
    value = int("0" + digits, 0)
    return value - (value >> bits - 1 << bits)


def answer(request: dict[str, Any]) -> Any:
    if request.get("version"):
        return (
            f"cvc5 {__import__('cvc5').__version__}" if request["engine"] == "cvc5" else f"z3 {z3.get_version_string()}"
        )
    evaluate, check = (_z3 if request["setting"] else _cvc5)(request)
    result = evaluate(request["assumptions"] + check)
    if result == "unsat":
        return {"status": "vacuous", "reason": "the assumptions contradict each other"}
    if result == "sat":
        result = evaluate(f"(assert {request['violation']}){check}")
        if result == "unsat":
            return {"status": "holds"}
        if result == "sat":
            model = evaluate(f"(get-value ({' '.join(request['wanted'])}))") if request["wanted"] else ""
            return {"status": "violated", "values": {n: _signed(v) for n, v in re.findall(r"\((\w+) #(\w+)\)", model)}}
    return {"status": "unknown", "reason": "the solver gave up" if result == "unknown" else result[:200]}


def _reply(request: dict[str, Any]) -> Any:
    try:
        return answer(request)
    except Exception as error:
        _engines.clear()
        return {"status": "unknown", "reason": f"the solver failed: {str(error)[:200]}"}


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(0)


def main() -> None:
    threading.Thread(target=_die_with, args=[int(sys.argv[1])], daemon=True).start()
    z3.set_param("memory_max_size", _MEMORY_MB)
    for line in sys.stdin:
        message = json.loads(line)
        # cvc5 keeps the interpreter's lock, so no thread can end it if the parent is killed. This timer can.
        faulthandler.dump_traceback_later(min(message["seconds"], _YEAR) + 5, exit=True)
        replies = list(map(_reply, message["requests"]))
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(replies), flush=True)


if __name__ == "__main__":
    main()
