"""Two hosts on one Linux machine: network namespaces that a veth pair joins, and nothing else.

It needs iproute2 and root. The machine's own interfaces and routes are never touched.
"""

import contextlib
import ctypes
import os
import shutil
import subprocess
import uuid
from collections.abc import Iterator
from typing import NamedTuple

# Each end of the link has this name, in its own namespace.
INTERFACE = "pyxc0"
# From the range that is kept for documentation.
ADDRESSES = ("192.0.2.1", "192.0.2.2")


class NoNamespaces(Exception):
    """This user may not make one, or this system cannot."""


class Host(NamedTuple):
    namespace: str

    def command(self, *words: str) -> list[str]:
        """The command line that runs these words on this host."""
        return ["ip", "netns", "exec", self.namespace, *words]

    def enter(self) -> None:
        """Moves the calling thread to this host, with the threads that it starts from now on."""
        with open(f"/var/run/netns/{self.namespace}") as file:
            # `os.setns` needs Python 3.12.
            if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), file.name)

    def limit_rate(self, rate: str) -> None:
        """Limits what this host sends, to a rate as `tc` writes it, such as `1gbit`."""
        bucket = f"tbf rate {rate} burst 128kb latency 100ms"
        _run(f"tc -n {self.namespace} qdisc replace dev {INTERFACE} root {bucket}")

    def cut_link(self) -> None:
        """Packets are lost from now on, and no connection is closed, as when a cable is pulled."""
        _run(f"ip -n {self.namespace} link set {INTERFACE} down")


@contextlib.contextmanager
def two_hosts() -> Iterator[tuple[Host, Host]]:
    """They have the `ADDRESSES`, in order. The link goes away with them."""
    if not (shutil.which("ip") and shutil.which("tc")):
        raise NoNamespaces("iproute2's `ip` and `tc` are not on the path")
    first, second = hosts = tuple(Host(f"pyxc-{uuid.uuid4().hex[:12]}") for _ in ADDRESSES)
    with contextlib.ExitStack() as stack:
        for host in hosts:
            _run(f"ip netns add {host.namespace}", NoNamespaces)
            stack.callback(_run, f"ip netns delete {host.namespace}")
            # A container may allow a namespace, and refuse the mounts that this makes.
            _run(" ".join(host.command("true")), NoNamespaces)
        peer = f"peer name {INTERFACE} netns {second.namespace}"
        _run(f"ip -n {first.namespace} link add {INTERFACE} type veth {peer}", NoNamespaces)
        for host, address in zip(hosts, ADDRESSES, strict=True):
            _run(f"ip -n {host.namespace} address add {address}/24 dev {INTERFACE}")
            for interface in ("lo", INTERFACE):
                _run(f"ip -n {host.namespace} link set {interface} up")
        yield first, second


def _run(command: str, error: type[Exception] = OSError) -> None:
    done = subprocess.run(command.split(), capture_output=True, text=True, check=False)
    if done.returncode:
        raise error(f"`{command}` failed: {done.stderr.strip()}")
