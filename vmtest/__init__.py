"""Runs commands and test suites in QEMU guests that have a Soft-RoCE device."""
