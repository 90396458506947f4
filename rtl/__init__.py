"""The lane in Amaranth."""
