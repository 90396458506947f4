"""The kernels that ship with the driver."""
