"""The grammar of a request for parts: "and", "except", relations, places and colours.

Only short noun phrases are joined. "The flap that you open and close" stays whole, for a finder to read.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

from plotllm.geometry.colours import COLOURS
from plotllm.geometry.surface import PLACES, Qualifiers

LONGEST_PHRASE = 1000  # characters; the grammar reads no longer one
LONGEST_NOUN = 5  # words, with any places and colours
PLACE_WORDS = {place: place for place in PLACES} | {
    **dict.fromkeys(["rear", "hind", "rearmost"], "back"),
    **dict.fromkeys(["upper", "topmost", "uppermost", "highest"], "top"),
    **dict.fromkeys(["lower", "lowest", "bottommost"], "bottom"),
    **dict.fromkeys(["centre", "center", "central"], "middle"),
    **dict.fromkeys(["biggest", "bigger", "larger"], "largest"),
    **{"smaller": "smallest", "fore": "front", "leftmost": "left", "rightmost": "right"},
}
COLOUR_WORDS = {colour: colour for colour in COLOURS} | {
    **{"gray": "grey", "silver": "grey", "gold": "yellow", "golden": "yellow", "violet": "purple"},
    **{"teal": "blue", "navy": "blue", "cyan": "blue", "beige": "brown", "tan": "brown", "cream": "white"},
}
RELATIONS = {
    "above": "above|over|on top of|atop|higher than",
    "below": "below|under|underneath|beneath|lower than",
    "behind": "behind|at the back of",
    "in front of": "in front of|ahead of",
    "left of": "(?:to the |on the )?left of",
    "right of": "(?:to the |on the )?right of",
    "next to": "next to|beside|near|nearest(?: to)?|closest to|touching|(?:attached|joined|connected) to",
    "between": "between",
}
ANY_PART = re.compile(
    r"(?:part|piece|bit|thing|one|section|portion|area|region|component|element)s?|stuff|what(?:ever)?|"
)
WHOLE = re.compile(
    r"everything(?: else)?|all(?: of it| (?:the )?(?:other )?parts)?|anything|every part|it all|"
    r"(?:the )?rest|(?:the |this )?(?:object|model|mesh|shape|item)|(?:the )?(?:whole|entire) \w+"
)
# A phrase with one of these is a description, not a name.
FUNCTION_WORDS = {
    *("you", "your", "we", "i", "it", "its", "they", "them", "someone", "people", "the", "a", "an"),
    *("that", "which", "what", "whatever", "where", "who", "when", "how", "is", "are", "was", "has", "have"),
    *("to", "for", "with", "by", "from", "into", "onto", "in", "on", "at", "of", "and", "or", "as", "used"),
    *("above", "below", "under", "over", "behind", "between", "around", "along", "inside", "through"),
}
_COMMAND = r"(?:find|select|show|highlight|locate|mark|segment|get|give|point (?:to|at|out))(?: me)?"
_LEAD = re.compile(
    rf"^(?:please |can you |could you )*(?:{_COMMAND} (?=the |its |all |every)|where(?:'s| is| are) )?"
    r"(?:just |only )?"
)
_DETERMINER = re.compile(
    r"^(?:(?:all|both|each)(?: of)? |every )?(?:(?:the|this|a|an|its|his|her|their|my|those|these) )?"
    r"(?:[\w -]+?'s )?(?:(?:two|three|four|six|eight) )?"
)
_EXCEPT = re.compile(
    r",? ?\b(?:except(?: for)?|but not|but|apart from|other than|excluding|without|minus|besides|"
    r"(?:that|which) (?:is not|isn't|are not|aren't)|(?:and )?not)(?: |$)"
)
_SURROUNDINGS = re.compile(
    "ground|floor|road|water|ceiling"
)  # "the part touching the ground" is a description
_AND = re.compile(r" ?(?:,(?: and)?|\band\b|\bplus\b|\bor\b|&|\+|\bas well as\b|\btogether with\b) ?")
_RELATION = re.compile(
    r"(?P<subject>.*?)(?:'s| (?:that |which )?(?:is|are|sits|lies))?"
    r"(?: (?:just|directly|right(?! of)))? ?\b(?:"
    + "|".join(f"(?P<r{number}>{words})" for number, words in enumerate(RELATIONS.values()))
    + r") (?P<anchor>.+)"
)


@dataclass(frozen=True)
class Plain:
    text: str  # for a finder


@dataclass(frozen=True)
class Everything:
    pass


@dataclass(frozen=True)
class Unclear:
    pass


@dataclass(frozen=True)
class Both:
    members: tuple["Phrase", ...]


@dataclass(frozen=True)
class Without:
    kept: "Phrase"
    dropped: "Phrase"


@dataclass(frozen=True)
class Related:
    subject: "Phrase | None"  # None for "the part"
    relation: str
    anchor: "Phrase"
    text: str  # in case it is a description after all


Phrase = Plain | Everything | Unclear | Both | Without | Related


class Term(NamedTuple):
    """A plain phrase, taken apart."""

    noun: str  # empty for "the red part"
    wanted: list[Qualifiers]
    whole: str  # the noun with its places and colours, in case they are part of its name
    owner: str = ""  # "left wing", in "the tip of the left wing"


def parse(text: str) -> Phrase:
    """A phrase that combines nothing is passed on exactly as it was written."""
    phrase = _parse(tidy(text)) if len(text) <= LONGEST_PHRASE else Plain(text)
    return Plain(text) if isinstance(phrase, Plain) else phrase


def plain_texts(phrase: Phrase | None) -> list[str]:
    match phrase:
        case Plain(text):
            return [text]
        case Both(members):
            return [text for member in members for text in plain_texts(member)]
        case Without(first, second) | Related(first, _, second, _):
            return plain_texts(first) + plain_texts(second)
    return []


def tidy(text: str) -> str:
    text = " ".join(re.sub(r"(?<!<part)_|[\"“”]", " ", text.lower().replace("’", "'")).split()).strip(" .?!'")
    return _LEAD.sub("", text).removesuffix(" please").strip(" ,")


def bare(text: str) -> str:
    """Return "wheels" for "both of the bike's wheels"."""
    return _DETERMINER.sub("", text)


def is_noun(text: str) -> bool:
    words = bare(text).split()
    return 0 < len(words) <= LONGEST_NOUN and FUNCTION_WORDS.isdisjoint(words)


def take_apart(text: str) -> Term:
    """Split "the front left wheel of the car" into "wheel" and its places."""
    text = bare(tidy(text))
    trailing = re.fullmatch(
        r"(.+?) (?:at|on|in|to) (?:the|its) (?:very |far )?([a-z -]+?)(?: side| end)?", text
    )
    if trailing and is_noun(trailing[1]) and set(re.split("[ -]", trailing[2])) <= PLACE_WORDS.keys():
        text = f"{trailing[2]} {trailing[1]}"
    half, owner = False, ""
    if (owned := re.fullmatch(r"(.+?) (?:of|on) (.+)", text)) and is_noun(owned[1]) and is_noun(owned[2]):
        side = re.sub(r" (?:half|side|part|end)$", "", owned[1])
        # A bare "the back of the chair" is more often a part than a half.
        half = side != owned[1] and side in PLACE_WORDS
        text, owner = (f"{side} {bare(owned[2])}", "") if half else (owned[1], bare(owned[2]))
    words, wanted = text.split(), list[Qualifiers]()
    while words and is_noun(text):
        first = words[0].removesuffix("-hand").split("-")
        if set(first) <= PLACE_WORDS.keys():
            wanted += [Qualifiers(PLACE_WORDS[each], half) for each in first]
        elif words[0] in COLOUR_WORDS:
            wanted.insert(0, Qualifiers(colour=COLOUR_WORDS[words[0]]))
        elif not (words[0] in ("dark", "light", "bright", "pale") and COLOUR_WORDS.keys() & set(words[1:2])):
            break
        del words[0]
    noun = " ".join(words)
    if wanted and noun in ("half", "side", "end"):
        return Term(
            "", [Qualifiers(each.place, each.place is not None, each.colour) for each in wanted], text
        )
    return Term("" if ANY_PART.fullmatch(noun) or WHOLE.fullmatch(noun) else noun, wanted, text, owner)


def _parse(text: str) -> Phrase:
    if not re.search(r"[^\W\d]", text):
        return Unclear()
    if WHOLE.fullmatch(text):
        return Everything()
    if found := _EXCEPT.search(text):
        before, after = text[: found.start()], text[found.end() :]
        general = ANY_PART.fullmatch(bare(before)) or WHOLE.fullmatch(before)
        if general or _is_list(before):
            return Without(Everything() if general else _parse(before), _parse(after))
    if (
        (found := _RELATION.fullmatch(text))
        and _is_list(found["anchor"])
        and not _SURROUNDINGS.fullmatch(bare(found["anchor"]))
    ):
        subject, relation = (
            found["subject"],
            next(name for at, name in enumerate(RELATIONS) if found[f"r{at}"]),
        )
        if ANY_PART.fullmatch(bare(subject)) and not subject.endswith("s"):
            return Related(None, relation, _parse(found["anchor"]), text)
        if ANY_PART.fullmatch(bare(subject)) or WHOLE.fullmatch(subject):
            return Related(Everything(), relation, _parse(found["anchor"]), text)
        if _is_list(subject):
            return Related(_parse(subject), relation, _parse(found["anchor"]), text)
    members = [each for each in _AND.split(text) if each]
    # Descriptions are joined only if each starts afresh: "the part you sit on and the legs".
    afresh = all(each.startswith(("the ", "its ")) for each in members) and "between" not in text
    if len(members) > 1 and (
        _is_list(text) or (afresh and is_noun(members[-1]) and not _lists_objects(members))
    ):
        return Both(tuple(map(_parse, _with_shared_noun(members))))
    return Plain(text)


def _is_list(text: str) -> bool:
    return all(is_noun(re.sub(r" of (?:the|this) \w+$", "", each)) for each in _AND.split(text) if each)


def _lists_objects(members: list[str]) -> bool:
    """In "the bar that joins the seat and the legs", the list belongs to the description."""
    return " the " in members[0]


def _with_shared_noun(members: list[str]) -> list[str]:
    """Read "the front and back legs" as two sets of legs."""
    last = take_apart(members[-1])
    if not (last.noun and last.wanted) or members[-1].startswith("the "):
        return members
    return [f"{each} {last.noun}" if bare(each) in PLACE_WORDS | COLOUR_WORDS else each for each in members]
