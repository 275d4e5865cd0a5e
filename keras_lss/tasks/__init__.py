"""Tasks whose examples are sequences or grids of symbols. Circuits have a package of their own."""
