"""The text of a user's file."""


def decode(content: bytes) -> str:
    """Text in the encoding that its byte-order mark names, or else in UTF-8 or Windows-1252."""
    from bs4.dammit import UnicodeDammit

    # Latin-1 takes any bytes, so the library never goes on to a detector that may be installed.
    return str(UnicodeDammit(content, user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup)
