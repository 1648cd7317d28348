"""Runs a command under strace, and lists the addresses that it and its children use."""

import ipaddress
import os
import re
import shutil
import subprocess
import sys

import pytest

_LOOPBACK_UP = (
    "import fcntl, os, socket, struct, sys;"
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 0x41));"
    "os.execvp(sys.argv[1], sys.argv[1:])"
)


def watching(log):
    """Return the words that go before a command to record its sockets in `log`."""
    if not shutil.which("strace"):
        assert not os.environ.get("CI"), "CI must have strace"
        pytest.skip("strace is not installed")
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    return ["strace", "-f", "--seccomp-bpf", "-qq", "-s", "64", "-e", calls, "-o", str(log)]


def isolated():
    """Return the words that give a command a network with only loopback, where that is allowed."""
    prefix = ["unshare", "--net", sys.executable, "-c", _LOOPBACK_UP]
    works = shutil.which("unshare") and not subprocess.run([*prefix, "true"]).returncode
    return prefix if works else []


def addresses(trace):
    found = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace)
    parsed = map(ipaddress.ip_address, found)
    return {getattr(address, "ipv4_mapped", None) or address for address in parsed}


def beyond_loopback(trace):
    return sorted(str(address) for address in addresses(trace) if not address.is_loopback)
