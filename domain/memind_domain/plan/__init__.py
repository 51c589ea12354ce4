"""The rules of plans: how one is written, checked, approved, run and explained."""
