"""`Kernel`, its algebra, and the tiles in which its matrices are computed."""
