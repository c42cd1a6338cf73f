"""The text of a user's file."""

import json
from pathlib import Path

from bs4.dammit import UnicodeDammit


def decode(content: bytes) -> str:
    """Text in UTF-8, UTF-16, UTF-32 or Windows-1252, with or without a byte-order mark."""
    if not content:  # Beautiful Soup 4.13 would give the text "b''".
        return ""
    # A statistical detector will not do: a table has so few letters that it reads "°C" as "Â°C".
    # The last character, nearly always a line end or a digit, shows UTF-16 that has no mark.
    encodings = [json.detect_encoding(content[-2:]), "cp1252"]
    return UnicodeDammit(content, user_encodings=encodings).unicode_markup or ""


def read_text(path: Path) -> str:
    """A file in any of those encodings."""
    return decode(path.read_bytes())
