"""The script that runs an answer and then its tests, in a process of its own. It imports nothing of ours."""

import ast
import json
import os
import sys
from contextlib import suppress
from types import ModuleType
from typing import Any

_DEPTH = 4


class _CheckedCalls(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.Call:
        self.generic_visit(node)
        return ast.Call(ast.Name("__checked__", ast.Load()), [node], [])


def _checked(value: Any, depth: int = _DEPTH) -> Any:
    """A result that equals anything would pass every test."""
    if isinstance(value, list | tuple | set | dict) and depth:
        for part in value.values() if isinstance(value, dict) else value:
            _checked(part, depth - 1)
    equal = False
    with suppress(Exception):  # an honest __eq__ may expect its own kind
        equal = (value == object()) is True
    if equal:
        raise AssertionError("The result equals anything.")
    return value


def _main() -> None:
    import resource  # POSIX only

    memory, verdict = map(int, sys.argv[1:])
    for limit, most in ((resource.RLIMIT_AS, memory), (resource.RLIMIT_FSIZE, 1 << 26)):
        with suppress(ValueError, OSError):
            resource.setrlimit(limit, (most, most))
    answer, source, secret = json.load(sys.stdin)
    # Apart, so that an answer can't swallow its tests in an open string or block.
    tests = compile(ast.fix_missing_locations(_CheckedCalls().visit(ast.parse(source))), "tests", "exec")
    module = sys.modules["answer"] = ModuleType("answer")
    run, write, leave = exec, os.write, os._exit  # before the answer can replace them
    run(compile(answer, "answer", "exec"), vars(module))
    vars(module)["__checked__"] = _checked
    run(tests, vars(module))
    write(verdict, secret.encode())
    leave(0)


if __name__ == "__main__":
    _main()
