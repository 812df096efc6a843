"""Rewrites into the ops that tfbridge adds to ORT's CPU provider. See docs/internals/fusion.md."""
