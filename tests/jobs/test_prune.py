import phevec
from tests.published import manifest, published, reader_state


def test_prune_frees_what_is_old_and_keeps_what_views_and_aliases_use(new_served_site):
    site = new_served_site()
    warehouse = site.parent / "warehouse"
    old_files = set((warehouse / "tables" / "code_event").glob("*.parquet"))
    phevec.build(site)
    phevec.train(site)
    phevec.embed(site, "svd/2")
    before = reader_state(site)

    assert phevec.prune(site).models == ()
    assert all(file.exists() for file in old_files)
    assert len(list((warehouse / "snapshots").iterdir())) == 2

    pruned = phevec.prune(site, keep_days=0, models=True)
    assert pruned.models == ("svd/2",)
    assert pruned.bytes_freed > 0
    assert not any(file.exists() for file in old_files)
    assert [folder.stem for folder in (warehouse / "snapshots").iterdir()] == [manifest(site).build.build_id]
    assert set(published(site, "person_embedding")["model_id"]) == {"svd/1"}
    assert reader_state(site) == before
