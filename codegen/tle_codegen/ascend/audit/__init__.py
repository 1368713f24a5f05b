"""The checks that search the vendor compiler's output for the traces of its faults."""
