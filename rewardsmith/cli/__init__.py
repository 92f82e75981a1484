"""The command line: `main` has the commands, and `text` words their results."""
