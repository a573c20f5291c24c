# What `make install` and the packages hold.
