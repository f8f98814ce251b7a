"""The text of a user's file, however it was saved."""

import codecs
import json
import sys
from contextlib import nullcontext
from pathlib import Path

from podconform.common.errors import CannotTell

MAX_BYTES = 4 * 2**20
STDIN = Path("standard input")  # known by identity, so a file may have this name too

_CHUNK = 2**20


def read_text(path: Path) -> str:
    return read_utf8(path).decode()


def read_utf8(path: Path, limit: int = MAX_BYTES) -> bytes:
    """From any Unicode encoding, with plain line ends. As a `str`, one emoji would make it four times as large."""
    data = _as_utf8(_read(path, limit), path).replace(b"\r\n", b"\n")
    data = data.replace(b"\r", b"\n").rstrip(b"\x1a")
    # Files joined with `cat` have a byte order mark at the start of each part.
    for _ in range(2):  # and an editor may have put one before another
        data = data.removeprefix(codecs.BOM_UTF8)
        data = data.replace(b"\n" + codecs.BOM_UTF8, b"\n")
    return data


def _read(path: Path, limit: int) -> bytes:
    if path is STDIN and sys.stdin is None:
        raise CannotTell(f"cannot read {path}: it is closed")
    try:
        with nullcontext(sys.stdin.buffer) if path is STDIN else path.open("rb") as file:
            raw: bytes = file.read(limit + 1)
    except OSError as error:
        raise CannotTell(f"cannot read {path}: {error.strerror}") from None
    if len(raw) > limit:
        raise CannotTell(f"{path} is larger than the limit of {limit // 2**20} MiB")
    return raw


def _as_utf8(raw: bytes, path: Path) -> bytes:
    if raw.isascii() and json.detect_encoding(raw) == "utf-8":
        return raw
    decoder, data = codecs.getincrementaldecoder(json.detect_encoding(raw))(), bytearray()
    try:
        for start in range(0, len(raw), _CHUNK):
            data += decoder.decode(raw[start : start + _CHUNK], start + _CHUNK >= len(raw)).encode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n") + error.object.count(b"\n", 0, error.start) + 1
        raise CannotTell(f"{path}:{line}: this is not {error.encoding.upper()} text; save the file as UTF-8") from None
    del raw  # or there would be three copies
    return bytes(data)
