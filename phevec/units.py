"""One name for a unit, and which numbers are results. The build and a model outside the warehouse must agree."""

import re
import unicodedata

_NINES = [float("9" * digits + end) for digits in range(4, 13) for end in ("", ".9", ".99", ".999")]
NO_RESULT = [*_NINES, *(-nines for nines in _NINES), -99.0, -999.0, -(2.0**15), -(2.0**31), 2.0**31 - 1]
"""What laboratory systems write for "no result". 99 and 999 are too often real."""
LARGEST_RESULT = 1e15

# OMOP's concept of each common unit, with its spellings and the concepts of units that are equal to it.
_SPELLINGS = {
    8840: "mg/dl mg/100ml mg%",
    8713: "g/dl gm/dl g/100ml",
    8636: "g/l gm/l mg/ml 8861",
    8751: "mg/l ug/ml 8859",
    8837: "ug/dl",
    8842: "ng/ml ug/l 8748",
    8817: "ng/dl",
    8845: "pg/ml ng/l 8725",
    8723: "mg/g",
    8753: "mmol/l",
    8749: "umol/l",
    8736: "nmol/l",
    8729: "pmol/l",
    9579: "mmol/mol",
    9557: "meq/l 10*-3.eq/l",
    8645: "u/l iu/l ui/l 8923",
    8985: "iu/ml",
    8763: "u/ml",
    9040: "miu/l mu/l uiu/ml uu/ml 9093",
    8848: "10*3/ul k/ul thou/ul thousand/ul 10*3/mm3 k/mm3 8961 10*9/l /nl 9444",
    8815: "10*6/ul m/ul million/ul 10*6/mm3 8931 10*12/l /pl 8734",
    8647: "/ul cells/ul 8784 /mm3 cells/mm3 8785 8888",
    8554: "% percent",
    8583: "fl",
    8564: "pg",
    8876: "mmhg",
    8541: "/min 1/min bpm beats/min breaths/min counts/min 8483",
    8752: "mm/h mm/hr",
    8795: "ml/min",
    720870: "ml/min/1.73m2 ml/min/1.73 ml/min/(173.10*-2.m2) 9117",
    9529: "kg",
    8739: "lb lbs lbav lbus",
    8582: "cm",
    9330: "in inch inches ini inus",
    9531: "kg/m2",
    586323: "cel °c degc",
    9289: "°f degf",
    8523: "ratio",
    8555: "s sec seconds",
}
SHORT_NAMES = {str(concept): found.split()[0] for concept, found in _SPELLINGS.items()}
_CONCEPTS = {spelling: str(concept) for concept, found in _SPELLINGS.items() for spelling in found.split()}
_REWRITTEN = {
    # In a model, | parts a test from its unit, and NUL ends a unit.
    r"[\s\[\]{}_|\x00]": "",
    r"\u03bc|\bmc(?=g|l|mol)": "u",
    r"(?<=10)\((\d+)\)(?=/)": r"*\1",
    r"^[x\u00d7]?10(\^|\*\*?|e|exp)?(?=(3|6|9|12)/)": "10*",
    r"(?<=m)\^(?=[23])": "",
    r"(?<=\d),(?=\d)": ".",
    r"(?<=\d)\.0$": "",
    r"\bunits?\b": "u",
}


def unit_name(written: str) -> str | None:
    """The concept id of a unit that is given as one, or that is common. Otherwise its text, plain and in lower case."""
    text = unicodedata.normalize("NFKC", written).lower()
    for pattern, plain in _REWRITTEN.items():
        text = re.sub(pattern, plain, text)
    return _CONCEPTS.get(text, text) or None
