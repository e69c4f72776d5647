"""The Soft-RoCE lab."""
