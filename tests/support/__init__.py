"""What the host and guest suites share: running verbstat, reading its reports and judging them."""
