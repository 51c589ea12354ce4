"""Everything that does I/O: the services, the client and the command line."""
