"""Training one lesson on the devices: packing rows, dispatching steps, sharding, several hosts."""
