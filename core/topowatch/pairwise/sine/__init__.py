"""What only `sine` has: phases with no responses, frozen angles, and hidden nodes."""
