"""What the integration tests share: where things are, how to run them, and made-up nodes."""
