"""Stands a traced function in for eager Python, wherever nothing can tell the difference. See docs/eager-code.md."""
