"""The seeded soak behind `./dev soak`; see docs/soak.md."""
