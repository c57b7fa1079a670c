"""Implements `phonerack init`, which inspects a folder and writes a first config. It runs nothing in the folder."""
