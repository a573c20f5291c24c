"""Makes the disks of the vm engine. It runs under any Python of 3.10 or later, and needs no privilege."""
