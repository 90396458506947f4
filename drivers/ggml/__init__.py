"""Stock ggml programs on the lane. Private: use `cgla run`."""
