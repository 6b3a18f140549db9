"""Making sure that a task's tests run. Many data sets only define them, and leave the call to their own harness."""

import ast
import warnings

_UNITTEST = """
import unittest as _unittest
_result = _unittest.TestResult()
_unittest.TestSuite(map(_unittest.defaultTestLoader.loadTestsFromTestCase, [{}])).run(_result)
assert _result.wasSuccessful() and _result.testsRun > len(_result.skipped)
"""
_RUNNERS = ("unittest.main(", "pytest.main(", "doctest.testmod(")


def runnable(tests: str, task: str, entry_point: str | None) -> str:
    """Python that runs every test when it is executed, and raises if one fails.

    Raises:
        ValueError: The tests aren't Python, or it isn't clear how to run them.
    """
    if (tree := _parsed(tests)) is None:
        raise ValueError("its tests are not Python")
    # They would be skipped, or would end the process.
    steps = [step for node in tree.body for step in (node.body if _is_main_block(node) else [node])]  # type: ignore[attr-defined]
    tree.body = [step for step in steps if not any(name in ast.unparse(step) for name in _RUNNERS)]
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    unused = [node for node in tree.body if getattr(node, "name", None) not in (None, *used)]
    calls = [call for node in unused if (call := _call(node, task, entry_point))]
    checks = (node for node in tree.body if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef))
    if not calls and not any(map(_may_check, checks)):
        raise ValueError("its tests never run: they need an assert, a call, or functions named check or test_...")
    return "\n".join([ast.unparse(tree), *calls])


def _call(node: ast.stmt, task: str, entry_point: str | None) -> str | None:
    if isinstance(node, ast.ClassDef):
        if any("TestCase" in ast.unparse(base) for base in node.bases):
            return _UNITTEST.format(node.name)
        tests = [one for one in node.body if isinstance(one, ast.FunctionDef) and one.name.startswith("test")]
        return "\n".join(f"{node.name}().{one.name}()" for one in tests)
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return None
    if not node.name.startswith(("check", "test")) and not any(isinstance(one, ast.Assert) for one in ast.walk(node)):
        return None
    needed = len(node.args.args) - len(node.args.defaults)
    if needed > 1 or node.decorator_list:
        raise ValueError(f"its test {node.name} takes arguments or has a decorator, and nothing calls it")
    if needed and not (entry_point := entry_point or _last_function(task)):
        raise ValueError(f'its test {node.name} takes the function to check. Name that in a column "entry_point"')
    call = f"{node.name}({entry_point if needed else ''})"
    return f"__import__('asyncio').run({call})" if isinstance(node, ast.AsyncFunctionDef) else call


def _may_check(node: ast.stmt) -> bool:
    quiet = isinstance(node, ast.Assign | ast.AnnAssign) or ast.unparse(node).startswith("print(")
    return not quiet and any(isinstance(one, ast.Assert | ast.Call | ast.Raise) for one in ast.walk(node))


def _is_main_block(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"


def _last_function(task: str) -> str | None:
    names = [node.name for node in getattr(_parsed(task), "body", ()) if isinstance(node, ast.FunctionDef)]
    return names[-1] if names else None


def _parsed(code: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # of escapes in its strings
            return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError):
        return None
