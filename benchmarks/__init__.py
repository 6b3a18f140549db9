"""The benchmarks. `python -m benchmarks --help` lists them, and docs/benchmarks.md has their results."""

import os

os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # or DSPy downloads a price table
os.environ.setdefault("ANONYMIZED_TELEMETRY", "False")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
