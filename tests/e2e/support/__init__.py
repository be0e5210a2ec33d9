"""What the tests share: running the server, making small models, and asking transformers."""
