"""What a column's name says about it, by the words in `words.toml`."""

import re
import tomllib
import unicodedata
from functools import cache
from importlib.resources import files

WORDS = tomllib.loads(files(__package__).joinpath("words.toml").read_text(encoding="utf-8"))


def _either(patterns: list[str]) -> str:
    return re.sub(
        r"<(\w+)>", lambda part: _either(WORDS["parts"][part[1]]), f"(?:{'|'.join(patterns)})"
    )


@cache
def _patterns() -> dict[str, re.Pattern[str]]:
    def whole_words(language: str, patterns: list[str]) -> str:
        return _either(patterns) if language == "ko" else rf"\b{_either(patterns)}\b"

    return {
        topic: re.compile("|".join(whole_words(*it) for it in languages.items()))
        for topic, languages in WORDS["topics"].items()
    }


def topics(name: str) -> frozenset[str]:
    """The topics that a column's name touches, such as `age`, `patient` or `contact`."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))
    name = unicodedata.normalize("NFC", plain)
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[\W\d_]+", " ", name)
    words = " ".join(re.sub(r"(?<=[가-힣])(?=[A-Za-z])", " ", words).casefold().split())
    return frozenset(topic for topic, pattern in _patterns().items() if pattern.search(words))
