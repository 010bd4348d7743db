#!/bin/bash
# mpirun.sh [MPIRUN-OPTION...] -- CMD... records each rank, and prints the merged report.
#
# verbstat must be at the same path on every node, and the working folder must be shared. Neither needs root.
set -euo pipefail

options=()
while (($#)) && [[ $1 != -- ]]; do options+=("$1") && shift; done
(($# > 1)) || { echo "usage: mpirun.sh [MPIRUN-OPTION...] -- CMD..." >&2 && exit 2; }
verbstat=$(command -v verbstat) || { echo "mpirun.sh: verbstat is not on PATH; install it" >&2 && exit 127; }
# A new folder, so that the files of an earlier run with more ranks are not merged in.
folder=$(mktemp -d "$PWD/verbstat.XXXXXX")

# A failed job's report is the one most worth reading.
status=0
mpirun "${options[@]}" "$verbstat" record -o "${folder//%/%%}/run.%r" "$@" || status=$?
"$verbstat" report -i "$folder"/run.* || ((status))
exit $status
