import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.slow
def test_an_installed_copy_runs_outside_the_checkout(source, stream, server, tmp_path):
    def run(*command, **options):
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True, **options).stdout

    if source == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("This is no git checkout.")
    site = tmp_path / "site"
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--target",
        site,
        package,
    )
    assert {path.name for path in site.iterdir() if "." not in path.name} == {
        "bin",
        "coevo_agent_framework",
        "coevo_autogen",
        "coevo_dspy",
        "coevo_langchain",
        "coevo_plugins",
    }
    env = {**os.environ, "PYTHONPATH": str(site)}
    assert run(sys.executable, "-c", "import coevo_plugins; print(coevo_plugins.__file__)", env=env).startswith(
        str(site)
    )
    arguments = ["run", stream, "--store", "s.db", "--model", "m", "--base-url", server.url, "--json"]
    policy, score = ("adaptive", 0.75) if source == "wheel" else ("none", 0)  # the embedder is slow to load
    assert (
        json.loads(run(sys.executable, site / "bin" / "coevo", *arguments, "--policy", policy, env=env))["score"]
        == score
    )
    run(sys.executable, site / "bin" / "coevo", "report", "--store", "s.db", env=env)
    assert "Learning curve" in (tmp_path / "report.html").read_text()
    assert (site / "coevo_plugins" / "cli" / "demo.jsonl").exists()
