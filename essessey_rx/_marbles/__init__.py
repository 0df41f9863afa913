"""What marble tests and notebooks share: the notation, and virtual time."""
