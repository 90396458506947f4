"""Matrix products on the lane: tiling, packing and command lists."""
