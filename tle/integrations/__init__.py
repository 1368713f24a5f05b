"""Puts the operators into other libraries' models. Each module needs the extra that has its name."""
