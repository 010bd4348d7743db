#!/bin/sh
# Says that it has started, and lasts until its input ends.
echo ready
read -r _ || true
