"""Shorten the names in a column, so that they fit a terminal and can still be told apart."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

_CUT = "…"
#: A word of a name, with the separators that follow it.
_WORD = re.compile(r"…|[^/;.\- …]+[/;.\- ]*|[/;.\- ]+")
_SEPARATORS = "/;.-, "


def shortened(names: Iterable[str], width: int) -> dict[str, str]:
    """Map each name that is too wide to one that fits.

    The words that most names share go first. A word stays if it is a number, or if two names would
    be the same without it. What is still too wide then loses its middle.
    """
    names = list(dict.fromkeys(names))
    words = {name: _WORD.findall(name) for name in names if display_width(name) > width}
    if not words:
        return {}
    texts, taken = {name: name for name in words}, set(names)
    for word, holders in _shared_words(names):
        cut = {
            name: [_CUT if each.rstrip(_SEPARATORS) == word else each for each in words[name]]
            for name in holders
            if name in words and display_width(texts[name]) > width
        }
        joined = {name: _join(own) for name, own in cut.items()}
        if len(set(joined.values()) - taken) == len(cut):
            words |= cut
            texts |= joined
            taken.update(joined.values())
    return {name: without_middle(text, width) for name, text in texts.items()}


def _shared_words(names: Sequence[str]) -> list[tuple[str, list[str]]]:
    """List each word that is in several names, with those names. The most common is first."""
    holders: defaultdict[str, list[str]] = defaultdict(list)
    for name in names:
        for word in dict.fromkeys(each.rstrip(_SEPARATORS) for each in _WORD.findall(name)):
            holders[word].append(name)
    shared = (
        (word, found)
        for word, found in holders.items()
        if len(found) > 1 and len(word) > 1 and not word.isdigit()
    )
    return sorted(shared, key=lambda pair: -len(pair[1]))


def _join(words: Sequence[str]) -> str:
    return re.sub(r"[/;.\-]*…[/…]*", _CUT, "".join(words))


def without_middle(text: str, width: int) -> str:
    """Cut out the middle of a text that is too wide: names in a model differ at either end."""
    kept, short = min(width, len(text)) - 1, text
    while display_width(short) > width:
        head = kept // 3
        short = f"{text[:head].rstrip(_CUT)}{_CUT}{text[len(text) - (kept - head) :].lstrip(_CUT)}"
        kept -= 1
    return short


def display_width(text: str) -> int:
    """Count the columns that a terminal gives a text: two for a Chinese character, say."""
    if text.isascii() or all(character.isascii() or character in "±…" for character in text):
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
