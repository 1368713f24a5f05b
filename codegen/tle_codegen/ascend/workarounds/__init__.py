"""The passes that keep a kernel away from the faults of the vendor compiler."""
