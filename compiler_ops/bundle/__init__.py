"""A folder that tests and times the device path on a machine that has a GPU and no TVM."""
