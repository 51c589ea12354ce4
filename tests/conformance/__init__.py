"""The conformance suite. It is a package, so that its stack stops when its tests end."""
