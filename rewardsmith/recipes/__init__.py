"""Methods as recipes: TOML files that choose among the loop's parts."""
