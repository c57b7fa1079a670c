"""Parsers for the headers of models, programs and apps. They cope with huge and damaged files.

They are our own because the formats' libraries take seconds on a vocabulary, or trust a damaged file's sizes.
"""
