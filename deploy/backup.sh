#!/bin/sh
# Saves the backup that COMMAND writes to standard output as FILE, with mode 0600.
# FILE is replaced only if COMMAND succeeds and its output is complete.
set -eu

if [ $# -lt 2 ] || [ -d "$1" ]; then
    echo "Usage: $0 FILE COMMAND..." >&2
    echo "Example: $0 callup.backup kubectl exec deploy/callup-router -- callup ops backup -" >&2
    exit 2
fi
target=$1
shift
case $target in /*) ;; *) target=./$target ;; esac

temporary_file=$(mktemp "$target.partial.XXXXXX")
trap 'rm -f "$temporary_file"' EXIT
trap 'exit 1' HUP INT TERM

"$@" > "$temporary_file"
# A remote command's output can be truncated although it exits with 0. The gzip checksum detects that.
gzip -t < "$temporary_file"
sync "$temporary_file"
mv -f "$temporary_file" "$target"
