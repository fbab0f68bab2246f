"""Charset labels that come from outside or from a setting."""

import codecs
import re

import webencodings

# Python takes these for text encodings, but no text is written in them. Punycode also takes quadratic time.
_NOT_CHARSETS = {"charmap", "idna", "punycode", "raw-unicode-escape", "undefined", "unicode-escape"}
# Browsers read these with the extensions that Windows added, which Python keeps in codecs of their own.
_WIDER = {
    "big5": "big5hkscs",
    "euc_kr": "cp949",
    "gbk": "gb18030",
    "iso2022_jp": "iso2022_jp_ext",
    "shift_jis": "cp932",
}
# The label in `=?label?q?...?=` and in `name*=label''...`.
_LABEL_IN_HEADER = re.compile(r"""(=\?|\*\s*=\s*"?)([^?'*="]+)(?=[?'*])""")
_XML_DECLARATION = re.compile(rb"""\s*<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]+)""")


def declared_in_xml(content: bytes) -> str:
    """The label in an XML declaration, if `content` starts with one."""
    found = _XML_DECLARATION.match(content[:200])
    return found[1].decode() if found else ""


def codec_name(label: str) -> str:
    """Python's name for the text encoding that Python or a browser knows by `label`, else nothing."""
    try:
        codec = codecs.lookup(label)
    except ValueError:
        return ""
    except LookupError:
        return _known_to_browsers(label)
    return codec.name if codec._is_text_encoding and codec.name not in _NOT_CHARSETS else ""


def browser_codec(label: str) -> str:
    """As `codec_name`, but a browser's meaning comes first: text labelled `iso-8859-1` is in Windows-1252."""
    name = _known_to_browsers(label)
    return _WIDER.get(name, name) if name else codec_name(label)


def _known_to_browsers(label: str) -> str:
    """Python's name for the encoding that a browser means by `label`, else nothing."""
    known = webencodings.lookup(label) if label.isascii() else None
    if known is None or known.name in ("replacement", "x-user-defined"):
        return ""
    return str(known.codec_info.name)


def is_known_to_python(label: str) -> bool:
    try:
        codecs.lookup(label)
    except (LookupError, ValueError):
        return False
    return True


def decode(content: bytes, name: str = "utf-8", errors: str = "strict") -> str:
    """`content` in the encoding of its byte-order mark, else in the codec `name`. Raises UnicodeError."""
    text, _used = webencodings.decode(content, webencodings.Encoding(name, codecs.lookup(name)), errors)
    return str(text)


def with_real_labels(header: str) -> str:
    """`header`, with UTF-8 in place of each false charset. Django and `email` would run any codec that it names."""

    def checked(found: re.Match[str]) -> str:
        try:
            name = codecs.lookup(found[2]).name
        except (LookupError, ValueError):
            return found[0]
        return found[0] if codec_name(name) else f"{found[1]}utf-8"

    return _LABEL_IN_HEADER.sub(checked, header)


def with_browser_labels(header: str) -> str:
    """`header`, with each charset under the name of the codec that reads it as a browser would."""
    return _LABEL_IN_HEADER.sub(lambda found: found[1] + (browser_codec(found[2]) or found[2]), header)
