"""The tasks of encoder-only models: what each feeds the model, and makes of its rows."""
