# shellcheck shell=bash
# Prepares for a test cluster. Builds its images with no registry, and saves each
# as an archive in $images. Only chartfs's is built anew each time.

cluster=${top:?}/build-cluster
images=$cluster/images
context=$cluster/context
base_image=docker.io/library/debian:12-slim

check_host() {
	[ "$(id -u)" = 0 ] || die "a node needs root"
	[ -d /sys/fs/cgroup/memory ] || die "this node needs a host with cgroup v1"
	[[ $top != /var/@(lib|log|cache)/* ]] ||
		die "the node has its own /var/lib, /var/log and /var/cache; move $top"
}

builder() {
	BUILDAH_ISOLATION=chroot buildah --root "$cluster/storage" \
		--runroot "$cluster/storage-run" --storage-driver overlay "$@"
}

new_context() {
	rm -rf "$context"
	mkdir "$context"
}

# build_image NAME ARGUMENT...
build_image() {
	local name=$1 log=$cluster/$1.log tag=registry.example.com/$1:test
	shift
	say "building the image $tag"
	{
		builder build --pull-never --tag "$tag" "$@" &&
			builder rmi --prune &&
			rm -f "$images/$name.part" &&
			builder push "$tag" "docker-archive:$images/$name.part:$tag"
	} >"$log" 2>&1 || die "that failed; see $log"
	mv "$images/$name.part" "$images/$name.tar"
	rm -rf "$context"
}

# Takes the name that the Containerfiles start from.
build_base_image() {
	local container root
	! builder inspect --type image $base_image >/dev/null 2>&1 || return 0
	say "bootstrapping $base_image"
	container=$(builder from scratch)
	root=$(builder mount "$container")
	unshare --mount debootstrap --variant=minbase bookworm "$root" \
		>"$cluster/base.log" 2>&1 || die "that failed; see $cluster/base.log"
	rm "$root"/var/cache/apt/archives/*.deb
	builder commit --quiet --rm "$container" $base_image >/dev/null
}

build_argocd_image() {
	new_context
	cp "${tools:?}"/{argo/bin/argocd,helm3.19/bin/{helm,kustomize}} "$context"
	build_image argocd -f "$top/tests/cluster/images/argocd" "$context"
}

build_pause_image() {
	new_context
	gcc -static -o "$context/pause" "$top/tests/cluster/images/pause.c"
	build_image pause -f "$top/tests/cluster/images/pause" "$context"
}

build_other_images() {
	mkdir -p "$images"
	build_base_image
	[ -e "$images/pause.tar" ] || build_pause_image
	[ -e "$images/argocd.tar" ] || build_argocd_image
}

build_chartfs_image() {
	build_image chartfs -f "$top/contrib/container/Containerfile" "$top"
}

# Packs what is in build/, instead of compiling everything again.
build_quick_chartfs_image() {
	new_context
	make_in build tarball TARBALL="$context/chartfs.tar" >/dev/null
	build_image chartfs --layers \
		-f "$top/tests/cluster/images/chartfs-quick" "$context"
}
