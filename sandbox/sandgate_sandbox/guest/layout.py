"""Paths and records that the worker, the referee and the supervisor agree on."""

import struct

LINK = "/link"  # a small volume in memory: the judge writes it, the candidate only reads it
SOCKET = f"{LINK}/socket"
AGENT_FOLDER = f"{LINK}/agent"
JUDGE_FOLDER = "/tmp/judge"  # in the judge's container only

# The supervisor's report: index in LIMITS, exit code, CPU seconds, peak bytes, whether it left
# nothing, and the size of standard output. Standard output and error follow.
REPORT = struct.Struct("!BidQ?I")
LIMITS = ("", "cpu_limit", "memory_limit", "output_limit")

# A result: the sizes of its JSON fields, standard output and error. Those and the trace follow.
SIZES = struct.Struct("!III")
