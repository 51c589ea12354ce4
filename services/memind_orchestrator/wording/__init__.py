"""The wording that the CLI and the console share."""
