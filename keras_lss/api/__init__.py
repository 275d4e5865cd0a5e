"""What the library offers, and the commands call. Each checks its input before a backend starts."""
