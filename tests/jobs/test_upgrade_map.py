import pytest

import phevec
from phevec.errors import SettingsError
from phevec.etl.phecodes.editions import BY_HASH, Edition
from phevec.etl.phecodes.kit_map import remedy, require_kit_map
from phevec.etl.phecodes.site_map import map_notice, site_map
from tests.etl.cdms import write_tables
from tests.published import manifest, published

HASHES = {edition: digest for digest, edition in BY_HASH.items()}
FIRST, SECOND = HASHES[Edition("1.2", 1)], HASHES[Edition("1.2", 2)]
CODES = ("I21.9", "E11.9", "I10", "J45.909", "N18.33", "M54.50")


@pytest.mark.slow
def test_a_site_stays_on_its_edition_and_is_told_what_it_misses_until_one_command_moves_it(spark, tmp_path):
    events = [f"{n},2020-01-01,{code}\n" for n in range(60) for bit, code in enumerate(CODES) if (n + 1) >> bit & 1]
    write_tables(
        tmp_path / "cdm",
        person="person_id,year_of_birth\n" + "".join(f"{n},1950\n" for n in range(60)),
        condition_occurrence="person_id,condition_start_date,condition_source_value\n" + "".join(events),
    )
    file = phevec.init(tmp_path, cdm=tmp_path / "cdm", overrides={"method": "counts", "preset": "demo"})
    pinned = phevec.load_site(file, {"phecodes.edition": 1, "tokens": "phecodes", "min_cell_size": 2})
    told = " ".join(str(phevec.build(pinned)).split())
    phevec.train(pinned, "counts")
    assert "would gain a phecode: 59." in told
    assert "411.2" not in set(published(file, "person_phecode")["phecode"])
    with pytest.raises(SettingsError, match="Remove it first"):
        phevec.upgrade_map(pinned)

    site = phevec.load_site(file)
    assert site_map(site, manifest(file).build).hash == FIRST
    assert "I21.9 (heart attack)" in " ".join(str(phevec.status(file)).split())

    upgraded = phevec.upgrade_map(file)
    assert [promotion.champion for promotion in upgraded.promotions] == ["counts/2"]
    assert site_map(site, manifest(file).build).hash == SECOND
    assert map_notice(site, manifest(file).build) == ""
    # N18.33 is in no list of codes yet.
    assert {"411.2", "585.33"} < set(published(file, "person_phecode")["phecode"])
    assert "PHECODE:411.2" in dict(published(file, "person_feature", "counts/2")["features"].iloc[0])
    again = phevec.upgrade_map(file)
    assert (again.built, again.promotions) == (None, ())


def test_a_partner_is_told_how_to_get_a_kits_edition():
    assert remedy(FIRST, SECOND).endswith('phecodes.map = "1.2", phecodes.edition = 1.')
    assert "phevec upgrade-map" in remedy(SECOND, FIRST)


def test_a_partner_with_no_build_gets_the_kits_edition(tmp_path):
    site = require_kit_map(phevec.load_site(phevec.init(tmp_path, cdm=tmp_path)), "1.2", FIRST)
    assert site_map(site, None).hash == FIRST
