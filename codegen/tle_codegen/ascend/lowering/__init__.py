"""The passes that the hardware needs, whatever the version of the vendor compiler."""
