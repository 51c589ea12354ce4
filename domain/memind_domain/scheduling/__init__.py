"""In-memory indexes that decide which job goes to a worker next, and when a timer fires."""
