"""The command line that both servers share. Every flag takes one dash, as in Go, or two."""

import argparse
import math
from typing import Any, NamedTuple, NoReturn

from linstor_scheduler.storage import LINSTOR_DRIVER


class Address(NamedTuple):
    host: str  # empty for every interface
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Flags(argparse.ArgumentParser):
    def __init__(self, program: str, description: str, *, listen: str, health_listen: str) -> None:
        super().__init__(prog=program, description=description, usage="%(prog)s [FLAG]...", allow_abbrev=False)
        self.add("listen", "where to serve", default=listen, type=address, metavar="HOST:PORT")
        health = "where to serve /healthz, /readyz and /metrics"
        self.add("health-listen", health, default=health_listen, type=address, metavar="HOST:PORT")
        self.add("driver", "the name of LINSTOR's CSI driver", default=LINSTOR_DRIVER, type=name, metavar="NAME")
        self.add_switch("verbose", "log every decision", default=False)

    def add(self, flag: str, purpose: str, **details: Any) -> None:
        default = " (default: %(default)s)" if "default" in details else ""
        self.add_argument(f"--{flag}", f"-{flag}", help=purpose + default, **details)

    def add_switch(self, flag: str, purpose: str, *, default: bool) -> None:
        self.add(flag, purpose, default=str(default).lower(), type=boolean, nargs="?", const=True, metavar="BOOL")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")


def address(value: str) -> Address:
    host, colon, port = value.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 2**16):
        raise argparse.ArgumentTypeError(f"expected HOST:PORT or :PORT, got {value!r}")
    return Address(host.strip("[]"), int(port))


def boolean(value: str) -> bool:
    if value.lower() not in ("true", "t", "1", "false", "f", "0"):
        raise argparse.ArgumentTypeError(f"expected true or false, got {value!r}")
    return value.lower() in ("true", "t", "1")


def seconds(value: str) -> float:
    try:
        number = float(value.removesuffix("s"))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise argparse.ArgumentTypeError(f"expected a number of seconds, got {value!r}")
    return number


def name(value: str) -> str:
    if value.split() != [value]:
        raise argparse.ArgumentTypeError(f"expected a name, got {value!r}")
    return value
