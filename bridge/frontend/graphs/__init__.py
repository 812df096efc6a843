"""The way in through Grappler: the plugin, and what it does with each graph."""
