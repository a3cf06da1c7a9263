"""Where the LEDs are: layouts, orders, lattices and directions."""
