"""Limits that are well above real use, and stop one bad caller from stalling the rest."""

TEXT_CHARS = 1_000_000
"""The maximum size of a task with its instructions, and of one piece of feedback."""
EPISODE_CHARS = 20_000_000
"""The maximum size of a whole episode as JSON, with its input and every answer."""
TAG_CHARS = 200
RULE_CHARS = 32_000
"""Of all the rules that people have given for one task. None is ever left out, so one more is refused instead."""
BRIEFING_CHARS = 200_000
QUEUED_JOBS = 100_000
HELD_WRITES = 1_000
"""Episodes that wait in memory while the store can't be written."""
TRACE_VALUE_CHARS = 8_000
"""Of one input, reply, set of arguments or tool result in a trace. A longer one loses its middle."""
TRACE_CHARS = 200_000
"""Of one seat's whole trace, about."""
TRACE_STEPS = 200
"""Model calls in one seat's trace. Past this, those in the middle are dropped."""
FILE_BYTES = 1 << 29
"""A task or feedback file, once it is unpacked."""
