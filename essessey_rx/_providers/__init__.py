"""A provider's items to chunks, a file for each format. No SDK is imported."""
