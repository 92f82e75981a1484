"""Pages about a run: the offline report, and the review page that a person steers from."""
