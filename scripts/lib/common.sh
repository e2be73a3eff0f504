# shellcheck shell=bash
# Sourced first by every script.

set -euo pipefail

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
jobs=$(nproc)

# Debian's Python modules belong to Debian's interpreter.
export PYTHON=${PYTHON:-/usr/bin/python3}

say() {
	echo "${0##*/}: $*" >&2
}

die() {
	say "$@"
	exit 1
}

have() {
	PATH=$PATH:/usr/sbin:/sbin command -v "$1" >/dev/null
}

# Prints the calling script's opening comment.
usage() {
	sed -n '2,/^$/s/^# \?//p' "$0"
}

# Answers --help, and refuses any other option in first place.
no_options() {
	case ${1:-} in
	-h | --help) usage && exit 0 ;;
	-*) usage >&2 && exit 2 ;;
	esac
}

bootstrap() {
	[ -x "$top/configure" ] || (cd "$top" && autoreconf -fi 2>&1) |
		sed '/: installing /d' >&2
	[ ! -e "$top/config.status" ] ||
		die "the source folder is configured; run 'make distclean' there"
}

# configure_in FOLDER [ARGUMENT...]; a configured folder keeps its arguments.
configure_in() {
	local folder=$top/$1
	shift
	[ ! -e "$folder/Makefile" ] || return 0
	bootstrap
	mkdir -p "$folder"
	(cd "$folder" && "$top/configure" --quiet "$@")
}

# make_in FOLDER [ARGUMENT...]
make_in() {
	make --silent --no-print-directory -j"$jobs" -C "$top/$1" "${@:2}"
}

build() {
	configure_in build
	say "building in $top/build"
	make_in build >/dev/null
}

# shellcheck source=scripts/lib/install.sh
. "$top/scripts/lib/install.sh"
