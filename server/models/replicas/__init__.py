"""A model's engines, on a thread of the server or in processes of their own."""
