"""The read models: for each, its events, its tables and its queries."""
