"""Models as their authors write them: equations, restrictions and copies. No I/O and no Numba."""
