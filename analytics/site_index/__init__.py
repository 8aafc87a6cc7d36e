"""The one page that links a site's reports, with its data's coverage and what is out of date."""
