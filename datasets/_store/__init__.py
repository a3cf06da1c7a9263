"""The HDF5 store. docs/store.md describes its format."""
