"""Translating a document with any model, so that no tag, placeholder or character is lost."""
