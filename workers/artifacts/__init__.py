"""Parsers for the headers of models, programs and apps. They cope with huge and damaged files."""
