"""The analyses that need circuits: their traces, their heads and their arithmetic."""
