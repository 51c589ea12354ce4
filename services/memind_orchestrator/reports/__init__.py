"""Answers that depend on the time as well as the log. The api serves them, and projectors publish them."""
