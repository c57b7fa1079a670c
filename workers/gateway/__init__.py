"""Gives other programs adb access to one locked phone, on this host or through a farm."""
