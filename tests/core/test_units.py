from phevec.units import unit_name

UNITS = [
    ["8840", "8840.0", "mg/dL", " MG / DL "],
    ["8753", "mmol/L"],
    ["8749", "\u00b5mol/l", "\u03bcmol/L", "umol/L", "mcmol/L"],
    ["8848", "9444", "10*3/uL", "x10^9/L", "10E3/mcL", "10\u00b3/\u00b5L", "K/uL", "x10(3)/mcL"],
    ["8876", "mm[Hg]", "mm Hg"],
    ["8645", "U/L", "[iU]/L", "Units/L"],
    ["9531", "kg/m\u00b2", "kg/m^2"],
    ["720870", "mL/min/{1.73_m2}", "ml/min/1,73m^2"],
    ["8713", "g/dL"],
    ["8636", "g/L"],
    ["44777588"],
    ["drops/hour", "Drops / Hour", "|drops/hour\0"],
    [None, " ", "{}"],
]


def test_spellings_of_one_unit_share_a_name_and_other_units_do_not():
    for name, *spellings in UNITS:
        assert {unit_name(spelling) for spelling in filter(None, [name, *spellings])} == {name}
