"""The web console: static pages, and the api's reads and commands authenticated by a session cookie."""
