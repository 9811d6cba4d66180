"""The product's hot paths, each timed beside a reference. `bench kernels` and tests/kernels share these cases."""
