"""Tables with a column for each language: a corpus to train on, or a glossary."""
