"""The aggregate results that leave a site: their tables, their files and their listing."""
