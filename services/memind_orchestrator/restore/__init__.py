"""Restores a backup into the local stack, and repeats in it what has been erased or revoked since."""
