"""Reads models, programs and apps from their headers, whatever their size and however damaged."""
