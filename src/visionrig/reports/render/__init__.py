"""Presenting a comparison as sentences, tables and figures. Nothing is decided here."""
