"""Model-labelled choices, where a published pair is wrong or derivation finds none or a wrong one.

Each code takes the phecodes of another that means the same, so that one choice serves every map.
"""

import re
from collections.abc import Mapping

from phevec.etl.phecodes import icd
from phevec.etl.phecodes.derivation import CodeMap, Phecodes

_ERRORS = {
    "1.2": {
        ("ICD10CM", "E67"): "E67.8",  # Hyperalimentation was published as hypoventilation.
        ("ICD10", "E67"): "E67.8",
        ("ICD10CM", "R73.03"): "R73.09",  # Prediabetes, as disaccharide malabsorption.
        ("ICD10", "E10.3"): "E10.39",  # Type 1 diabetes, as type 2 too.
        ("ICD10", "E10.4"): "E10.49",
    }
}
_ANALOGUES = {
    r"D75\.A": "D55.0",  # G6PD deficiency
    r"E03": "244.9",  # Hypothyroidism
    r"E75\.244": "E75.249",  # Niemann-Pick disease
    r"E78": "272",  # Disorders of lipoprotein metabolism
    r"E87": "276",  # Disorders of fluid, electrolyte and acid-base balance
    r"E88\.82": "E66.8",  # Obesity
    r"E88\.A": "R64",  # Cachexia
    r"F1[38]\.[19]1": "F19.10",  # Substance use in remission
    r"F17": "305.1",  # Nicotine dependence
    r"G40\.C.*": "G40.909",  # Epilepsy
    r"G57\.83": "G57.80",  # Mononeuropathy of the legs
    r"G90\.A": "G90.9",  # Postural orthostatic tachycardia syndrome
    r"H93\.A.*": "H93.19",  # Tinnitus
    r"I1A\.0": "I10",  # Resistant hypertension
    r"I5A": "I51.89",  # Non-ischemic myocardial injury
    r"J4A.*": "T86.818",  # Lung allograft dysfunction
    r"J70\.[234]": "J84.9",  # Drug-induced interstitial lung disease
    r"K31\.A.*": "K31.89",  # Gastric intestinal metaplasia
    r"K55\.3.*": "K55.0",  # Necrotizing enterocolitis
    r"K76\.82": "572.2",  # Hepatic encephalopathy
    r"L02\.217": "L02.219",  # Abscess of the trunk
    r"L98\.A.*": "L98.499",  # Chronic ulcer of the arm
    r"M05\.A": "M05.9",  # Rheumatoid arthritis
    r"M19\.19": "M19.92",  # Post-traumatic osteoarthritis
    r"M51\.A.*": "M51.86",  # Annulus fibrosus defect
    r"M80\.0[AB].*A": "M80.00XA",  # Osteoporotic fracture
    r"M84\.75.A": "M84.453A",  # Atypical femoral fracture
    r"M97\..*A": "T84.049A",  # Periprosthetic fracture
    r"N52\.3[5-7]": "N52.9",  # Erectile dysfunction
    r"O35\.[A-H].*": "O35.8XX0",  # Fetal anomaly
    r"R10": "789.0",  # Abdominal pain
    r"U07\.1": "B34.2",  # COVID-19
    r"U09\.9": "B94.8",  # Post COVID-19 condition
}
"""Patterns of ICD-10-CM codes. They apply only to a code that the map lacks."""


def corrections(name: str, published: Mapping[str, CodeMap]) -> dict[str, dict[str, Phecodes]]:
    """By vocabulary and code, for the map of this name."""
    found: dict[str, dict[str, Phecodes]] = {vocabulary: {} for vocabulary in published}
    if "ICD10CM" not in published:
        return found
    for (vocabulary, code), like in _ERRORS.get(name, {}).items():
        found[vocabulary][code] = published["ICD10CM"][like]
    lacking = [code for code in icd.tabular_names("ICD10CM") if code not in published["ICD10CM"]]
    for pattern, like in _ANALOGUES.items():
        if phecodes := published["ICD9CM" if like[0].isdigit() else "ICD10CM"].get(like):
            found["ICD10CM"] |= dict.fromkeys(filter(re.compile(pattern).fullmatch, lacking), phecodes)
    return found
