"""The web console: static pages, and the api's own reads and commands behind a session."""
