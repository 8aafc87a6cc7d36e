from tests.etl.cdms import SMALLEST, extracted, rows, write_tables

KNOWN = [
    "32890,",
    "32901,final",
    "32910,",
    "4203942,",
    "46236988,W",
    ",Y",
    "0,POA",
    "32902,Present on Admission",
    ",present on admission (YES)",
    ",POA_IND=Y",
    ",Admitting diagnosis",
]
NOT_KNOWN = [
    ",",
    "32896,",
    "32902,1",
    ",N",
    ",U",
    ",POA: N",
    ",POA exempt",
    ",not present on admission",
    ",present on admission (NO)",
    ",post-admission",
    "32901,N",
]


def test_a_diagnosis_is_on_admission_only_where_a_status_says_so(spark, tmp_path):
    lines = [f"1,2020-01-{day:02},I10,{status}" for day, status in enumerate(KNOWN + NOT_KNOWN, start=1)]
    # One of a day's rows is enough. E8809 is settled as ICD-10 by the codes around it, on another path.
    lines += ["1,2020-02-01,I10,32896,", "1,2020-02-01,I10,32890,", "1,2020-02-01,E8809,,Y", "1,2020-02-01,E11.9,,N"]
    header = "person_id,condition_start_date,condition_source_value,"
    header += "condition_status_concept_id,condition_status_source_value"
    cdm = write_tables(tmp_path, person=SMALLEST["person"], condition_occurrence="\n".join([header, *lines, ""]))
    found = rows(extracted(spark, cdm).tables["code_event"], "event_date", "code", "on_admission")
    assert [flag for *_, flag in found[:-3]] == [True] * len(KNOWN) + [False] * len(NOT_KNOWN)
    assert [row[1:] for row in found[-3:]] == [("E11.9", False), ("E88.09", True), ("I10", True)]
