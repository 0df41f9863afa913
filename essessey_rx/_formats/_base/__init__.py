"""What the formats share. Nothing here knows one by name."""
