"""Tasks on a grid: mazes, shortest paths and Sudoku."""
