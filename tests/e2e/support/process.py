"""What the kernel says about a running server."""

import re
from pathlib import Path

MIB = 1 << 20


def _folder(server):
    return Path("/proc", str(server.process.pid))


def status_bytes(server, name):
    """A size from the process's status, such as VmRSS or VmHWM."""
    text = (_folder(server) / "status").read_text()
    return 1024 * int(re.search(rf"^{name}:\s+(\d+) kB$", text, re.MULTILINE)[1])


def mappings(server):
    return (_folder(server) / "maps").read_text()


def count_of(server, kind):
    """How many entries the process has under "task" or "fd"."""
    return len(list((_folder(server) / kind).iterdir()))
