"""Users' text, made safe to show."""

import re

# Control codes, line separators, changes of writing direction, the stand-ins for a file name's
# undecodable bytes, and the two characters that XML forbids besides.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    """One line, with Python's escapes for the characters that would act instead of showing."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text))
