"""Everything that is checked before a plan can be reviewed."""
