"""From a graph to an `Executable`: passes, fusion, blocks, and the choice of each schedule."""
