import re

from phevec.etl.synth.catalogue import load_catalogue
from phevec.etl.synth.long_tail import phecodes_of, read_map
from phevec.etl.synth.world import load_world

# Real codes of which phecodes 1.2 lacks one or both.
OUTSIDE_THE_MAP = {
    *("weight_loss", "chronic_diarrhea", "constipation", "headache", "recurrent_miscarriage", "pregnancy"),
    *("steroid_use", "colostomy", "family_history_of_bowel_cancer"),
    *("child_check_up", "adult_check_up", "mammogram", "bowel_screening", "influenza_vaccination"),
}


def test_the_icd9_and_icd10_codes_of_a_condition_share_a_phecode():
    assert {c.name for c in load_world().conditions if not phecodes_of(c)} == OUTSIDE_THE_MAP


def test_every_name_in_the_catalogue_is_defined_once():
    catalogue = load_catalogue()
    names = [condition.name for condition in catalogue.conditions]
    causes = {cause for condition in catalogue.conditions for cause in condition.after}
    planted = {name for g in catalogue.groups for name in g.subtype.before + g.subtype.at_onset + g.subtype.later}
    assert len(names) == len(set(names))
    assert causes | planted <= set(names)
    systems = {condition.system for condition in catalogue.conditions}
    assert all(set(site.prevalence) <= systems for site in catalogue.sites)


def test_age_ranges_climb_to_their_peak():
    assert all(c.ages[0] < c.ages[1] < c.ages[2] for c in load_world().conditions)


def test_procedure_codes_have_the_form_of_cpt_or_hcpcs():
    codes = {code for condition in load_catalogue().conditions for code in condition.tests + condition.treatment}
    assert codes
    assert all(re.fullmatch(r"[A-Z\d]\d{4}", code) for code in codes)


def test_the_long_tail_covers_most_phecodes():
    assert len(load_world().conditions) > 0.8 * read_map().phecode.nunique()
