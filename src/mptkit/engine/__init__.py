"""Expression graphs, tapes, the lane interpreter and the optimiser. Arrays in, arrays out."""
