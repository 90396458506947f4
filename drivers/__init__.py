"""The host side: one driver for every link."""
