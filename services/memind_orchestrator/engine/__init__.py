"""The one writer. A command goes `intake` → `writer` → the domain's `decider` → the log → its reply."""
