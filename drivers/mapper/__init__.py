"""The kernel language, and the mapper that turns a kernel into the columns' programs."""
