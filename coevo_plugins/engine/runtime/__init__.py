"""Event loops, threads, timeouts and telemetry."""
