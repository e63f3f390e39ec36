"""Where a layer's input rows come from."""
