"""Users' text, made safe to print."""

import re


def printable(text: str) -> str:
    """`text` with its control characters spelled out, so that it cannot steer a terminal. So are
    the bytes of a file's name that are not UTF-8."""
    unsafe = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]"
    return re.sub(unsafe, lambda match: repr(match[0])[1:-1], text)
