# shellcheck shell=bash
# Installs what is missing. Libraries and small programs come from Debian.
# Servers and the Kubernetes tools go into $tools, and no further.

tools=${CHARTFS_TOOLS:-${top:?}/.tools}

build_packages=(
	autoconf automake fuse3 gcc libc6-dev make pkg-config ca-certificates git
	libarchive-dev libcurl4-openssl-dev libfuse3-dev libgit2-dev
	libglib2.0-dev libjansson-dev libmicrohttpd-dev libnghttp2-dev
	libprotobuf-c-dev libsqlite3-dev libssl-dev libyaml-dev nettle-dev
	protobuf-c-compiler
)
demo_packages=(python3 python3-yaml)
test_packages=(
	acl apache2-utils attr curl faketime openssh-client openssl procps
	python3-pytest python3-pytest-timeout python3-pytest-xdist sqlite3 strace
	stress-ng fish man-db busybox-static shellcheck zsh
	amazon-ecr-credential-helper libnss-wrapper gpg gpg-agent gpgv
	# What the unpacked servers link to.
	libwrap0 redis-tools
)
lint_packages=(clang-format clang-tidy flake8 musl-dev shellcheck)
fuzz_packages=(clang libclang-rt-dev)
bench_packages=(bindfs fuse-overlayfs)
cluster_packages=(
	buildah containernetworking-plugins debootstrap dnsmasq-base iproute2
	iptables libseccomp2 tini
)

# PACKAGE:PROGRAM. Installing these would start a service and enable it at
# boot, so only the program is taken out of each.
servers=(
	docker-registry:usr/bin/docker-registry
	nginx:usr/sbin/nginx
	openssh-server:usr/sbin/sshd
	prometheus:usr/bin/prometheus
	prometheus:usr/bin/promtool
)
# Installing these could also remove the copies that Docker brings.
container_runtime=(
	containerd:usr/bin/containerd
	containerd:usr/bin/containerd-shim-runc-v2
	containerd:usr/bin/ctr
	runc:usr/sbin/runc
)

# Each is a folder of $tools, filled from conda-forge.
declare -A tool_sets=(
	[helm4]="kubernetes-helm=4.2.0 kustomize=5.8.1"
	[helm3.19]="kubernetes-helm=3.19.0 kustomize=5.7.1"
	[helm3.14]="kubernetes-helm=3.14.4 kustomize=5.4.3"
	[kustomize4]="kubernetes-client=1.25.3"
	[argo]="argocd-cli=3.4.3 grpcurl helmfile oras"
	[kubernetes]="kubernetes-server=1.34.3 etcd=3.4.16"
	[kubectl]="kubernetes-client=1.34.3"
	[trivy]="trivy=0.70.0"
	[libfuse]="libfuse3=3.18.2"
	[actionlint]="actionlint=1.7.12"
	[moto]="moto=5.1.22"
	[cosign2]="cosign=2.6.0"
	[cosign3]="cosign=3.0.4"
)

as_root() {
	if [ "$(id -u)" = 0 ]; then
		"$@"
	elif have sudo; then
		sudo "$@"
	else
		say "this needs root, and there is no sudo: $*"
		return 1
	fi
}

apt_update_once() {
	[ -z "${apt_updated:-}" ] || return 0
	apt_updated=yes
	# One unreachable source need not matter; the next step will tell.
	as_root apt-get -qq update || say "could not update the package lists"
}

is_installed() {
	[ "$(dpkg-query -Wf '${db:Status-Status}' "$1" 2>/dev/null)" = installed ]
}

install_packages() {
	if ! have apt-get; then
		say "not a Debian system; assuming the equivalents of: $*"
		return 0
	fi

	local package missing=()
	for package; do
		is_installed "$package" || missing+=("$package")
	done
	[ ${#missing[@]} -gt 0 ] || return 0

	say "installing ${missing[*]}"
	apt_update_once
	as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq \
		-o DPkg::Lock::Timeout=300 install -y --no-install-recommends \
		"${missing[@]}" >/dev/null ||
		die "cannot install these Debian packages: ${missing[*]}"
}

unpack_server() (
	local package=$1 program=$2 scratch
	scratch=$(mktemp -d)
	trap 'rm -rf "$scratch"' EXIT
	chmod 777 "$scratch" # apt downloads as a user of its own
	cd "$scratch" &&
		apt-get -qq download "$package" &&
		dpkg-deb --fsys-tarfile ./*.deb | tar -x "./$program" &&
		mv "$program" "$tools/servers/bin/"
)

# Fails if any PACKAGE:PROGRAM is still missing afterwards.
unpack_servers() {
	local server name status=0
	mkdir -p "$tools/servers/bin"
	for server; do
		name=${server##*/}
		if have "$name" || [ -x "$tools/servers/bin/$name" ]; then
			continue
		fi
		say "unpacking $name into $tools/servers"
		apt_update_once
		if ! unpack_server "${server%%:*}" "${server#*:}"; then
			say "$name is missing: Debian has it in ${server%%:*}"
			status=1
		fi
	done
	return $status
}

install_servers() {
	local status=0
	unpack_servers "${servers[@]}" || status=1

	# Redis is one program with several names.
	if ! have redis-server && have redis-check-rdb; then
		ln -sf "$(command -v redis-check-rdb)" \
			"$tools/servers/bin/redis-server"
	fi
	# Started by root, sshd insists on this account.
	if [ "$(id -u)" = 0 ] && ! getent passwd sshd >/dev/null; then
		useradd --system --home-dir /run/sshd --shell /usr/sbin/nologin sshd
	fi
	return $status
}

# Fails if any of the named sets is still missing afterwards.
install_tool_sets() {
	local name packages status=0
	for name; do
		[ ! -d "$tools/$name/conda-meta" ] || [ -e "$tools/$name.partial" ] ||
			continue
		read -ra packages <<<"${tool_sets[$name]}"
		if ! have micromamba; then
			say "missing, with no micromamba to install it: ${packages[*]}"
			status=1
			continue
		fi

		say "installing ${packages[*]} into $tools/$name"
		mkdir -p "$tools"
		touch "$tools/$name.partial"
		rm -rf "${tools:?}/$name"
		if micromamba create -qy -r "$tools/.mamba" -p "$tools/$name" \
			--override-channels -c conda-forge "${packages[@]}" >&2; then
			rm "$tools/$name.partial"
		else
			rm -rf "${tools:?}/$name"
			say "cannot install from conda-forge: ${packages[*]}"
			status=1
		fi
	done
	return $status
}

install_for_build() {
	install_packages "${build_packages[@]}" "$@"
}

install_for_demo() {
	install_for_build "${demo_packages[@]}"
	if have helm && have kustomize; then
		return 0
	fi
	install_tool_sets helm4 ||
		die "the race needs helm and kustomize: put both on PATH," \
			"or install micromamba and run this again"
	PATH=$PATH:$tools/helm4/bin
}

# Outside CI a tool that cannot be had only skips the tests that need it.
install_for_tests() {
	local status=0
	install_for_build "${demo_packages[@]}" "${test_packages[@]}" "$@"
	install_servers || status=1
	install_tool_sets helm4 helm3.19 helm3.14 kustomize4 argo kubernetes \
		trivy moto cosign2 cosign3 || status=1
	[ $status != 0 ] || return 0

	[ "${CI:-}" != true ] || die "CI needs every tool"
	say "tests that need those will be skipped;" \
		"helm and kustomize on PATH are used if present"
}

install_for_lint() {
	install_for_build "${lint_packages[@]}"
}

install_for_fuzzing() {
	install_for_build "${fuzz_packages[@]}"
}

install_for_bench() {
	install_for_tests "${bench_packages[@]}"
}

install_for_cluster() {
	install_for_build "${demo_packages[@]}" "${test_packages[@]}" \
		"${cluster_packages[@]}"
	unpack_servers "${container_runtime[@]}" || die "a node needs containerd"
	install_tool_sets helm4 helm3.19 argo kubernetes kubectl ||
		die "the cluster needs every tool"
}
