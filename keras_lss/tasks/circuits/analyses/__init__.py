"""The analyses that need circuits: their heads and their arithmetic."""
