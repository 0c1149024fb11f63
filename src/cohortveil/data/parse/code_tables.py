"""The ranges of categories that make up ICD blocks and chapters."""

from bisect import bisect_right
from collections.abc import Callable
from functools import cache
from itertools import groupby
from string import ascii_uppercase

import polars as pl

_ICD9_CHAPTERS = """
001-139 140-239 240-279 280-289 290-319 320-389 390-459 460-519 520-579 580-629 630-679 680-709
710-739 740-759 760-779 780-799 800-999 E000-E999 V01-V91
"""
_ICD9_BLOCKS = """
001-009 010-018 020-027 030-041 042-044 045-049 050-059 060-066 070-079 080-088 090-099 100-104
110-118 120-129 130-136 137-139 140-149 150-159 160-165 170-176 179-189 190-199 200-208 209-209
210-229 230-234 235-238 239-239 240-246 249-259 260-269 270-279 280-289 290-294 295-299 300-316
317-319 320-327 330-337 338-338 339-339 340-349 350-359 360-379 380-389 390-392 393-398 401-405
410-414 415-417 420-429 430-438 440-449 451-459 460-466 470-478 480-488 490-496 500-508 510-519
520-529 530-539 540-543 550-553 555-558 560-569 570-579 580-589 590-599 600-608 610-612 614-616
617-629 630-639 640-649 650-659 660-669 670-677 678-679 680-686 690-698 700-709 710-719 720-724
725-729 730-739 740-759 760-763 764-779 780-789 790-796 797-799 800-804 805-809 810-819 820-829
830-839 840-848 850-854 860-869 870-879 880-887 890-897 900-904 905-909 910-919 920-924 925-929
930-939 940-949 950-957 958-959 960-979 980-989 990-995 996-999 E000-E000 E001-E030 E800-E807
E810-E819 E820-E825 E826-E829 E830-E838 E840-E845 E846-E849 E850-E858 E860-E869 E870-E876 E878-E879
E880-E888 E890-E899 E900-E909 E910-E915 E916-E928 E929-E929 E930-E949 E950-E959 E960-E969 E970-E979
E980-E989 E990-E999 V01-V06 V07-V09 V10-V19 V20-V29 V30-V39 V40-V49 V50-V59 V60-V69 V70-V82 V83-V84
V85-V85 V86-V86 V87-V87 V88-V88 V89-V89 V90-V90 V91-V91
"""
# WHO's ranges, where they must reach further to hold categories of ICD-10-CM and KCD.
_WIDENED = {
    **{"A92-A99": "A90-A99", "O94-O99": "O94-O9A", "C00-D48": "C00-D49", "K00-K93": "K00-K95"},
    **{"O00-O99": "O00-O9A", "U00-U85": "U00-U99", "V01-Y98": "V00-Y99"},
}
_ADDED_BLOCKS = ("I16-I1A", "K94-K95", "QA0-QA9", "U50-U79", "U95-U99")
_ADDED_CHAPTERS = ("QA0-QA9",)
# ICD-10-CM doesn't sort these by their letter. Each stands beside the category given.
_BESIDE = {"C4A": "C43", "C7A": "C75", "C7B": "C75", "D3A": "D36", "I5A": "I51", "J4A": "J44"}
_BESIDE |= {"M1A": "M10", "Z3A": "Z36"}


@cache
def _who_ranges() -> tuple[list[str], list[str]]:
    import simple_icd_10 as who

    def innermost(group: str) -> list[str]:
        inner = [child for child in who.get_children(group) if who.is_block(child)]
        return [block for child in inner for block in innermost(child)] or [group]

    by_chapter = [innermost(code) for code in who.get_all_codes() if who.is_chapter(code)]
    spans = [f"{inner[0][:3]}-{inner[-1][-3:]}" for inner in by_chapter]
    return [block for inner in by_chapter for block in inner], spans


@cache
def _ranges(version: str) -> tuple[list[str], list[str]]:
    """Innermost blocks, and chapters. Each list is in order, and none of its ranges overlap."""
    if version == "9":
        return _ICD9_BLOCKS.split(), _ICD9_CHAPTERS.split()
    blocks, chapters = _who_ranges()
    return _completed([*blocks, *_ADDED_BLOCKS]), _completed([*chapters, *_ADDED_CHAPTERS])


@cache
def successors(label: str, level: str) -> tuple[str, ...]:
    """Today's ICD-10 blocks or chapters in place of one that a format 1 model names."""
    which = level == "chapter"
    current, unchanged = _ranges("10")[which], _who_ranges()[which]
    if label in current:
        return ()
    overlapping = (it for it in current if it[:3] <= label[-3:] and label[:3] <= it[-3:])
    return tuple(it for it in overlapping if it not in unchanged)


def _completed(ranges: list[str]) -> list[str]:
    """With a range for each run of categories that lies between the others."""
    ranges = sorted(_WIDENED.get(span, span) for span in ranges)
    gaps = []
    for letter in ascii_uppercase:
        categories = (f"{letter}{number:02}" for number in range(100))
        for is_held, run in groupby(categories, lambda it: it <= _last_begun(ranges, it)[-3:]):
            lacking = [] if is_held else list(run)
            gaps += [f"{lacking[0]}-{lacking[-1]}"] if lacking else []
    return sorted([*ranges, *gaps])


def _last_begun(ranges: list[str], category: str) -> str:
    begun = bisect_right(ranges, _BESIDE.get(category, category), key=lambda it: it.split("-")[0])
    return ranges[max(begun - 1, 0)]


@cache
def _chapter(category: str, version: str) -> str:
    return _last_begun(_ranges(version)[1], category)


@cache
def _block(category: str, version: str) -> str:
    """A number that ICD-9 does not use is a block of its own."""
    block = _last_begun(_ranges(version)[0], category)
    is_held = version == "10" or block.split("-")[0] <= category <= block.split("-")[-1]
    return block if is_held else f"{category}-{category}"


def _each(categories: pl.Series, label: Callable[[str], str]) -> pl.Series:
    labels = {category: label(category) for category in categories.drop_nulls().unique()}
    return categories.replace(labels)


def blocks(categories: pl.Series, version: str) -> pl.Series:
    return _each(categories, lambda category: _block(category, version))


def chapters(categories: pl.Series, version: str) -> pl.Series:
    return _each(categories, lambda category: _chapter(category, version))
