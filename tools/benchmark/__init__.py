"""The measurements of `cgla bench`."""
