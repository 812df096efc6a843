"""The native library itself: loading it, the structures that it shares with Python, and its gate into Python."""
